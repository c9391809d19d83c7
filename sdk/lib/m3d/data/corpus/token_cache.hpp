// The cache of tokenized text.
//
// An entry is the folder prepared/<label>-<key> of the cache root. It holds tokens.bin, tokens.idx,
// tokens.sums with a checksum for each block of the tokens, and about.txt, which says what they were made
// from and has their digest. about.txt is written last, and an entry counts only if the digest is right.
#pragma once

#include <m3d/data/corpus/tokenize.hpp>
#include <m3d/data/samples/corpus_dataset.hpp>

namespace m3d::corpus {

/// The documents' tokens, from the cache or made now. Of several processes that want the same entry,
/// one makes it and the others wait. A damaged entry is made again.
samples::Corpus cached_tokens(const Context& context, const TokenizeRequest& request);

}  // namespace m3d::corpus
