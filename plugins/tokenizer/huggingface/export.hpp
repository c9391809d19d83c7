// A tokenizer as the files that Transformers reads, for `m3d export`.
#pragma once

#include "loaders/load.hpp"

namespace m3d::tokenizer {

/// Parses the files again. `vocabulary` has the special ids that training used, and `flags` are as in
/// m3d_tokenizer_export.
TokenizerFiles files_for_transformers(const Location& location, const Vocabulary& vocabulary, uint64_t flags);

}  // namespace m3d::tokenizer
