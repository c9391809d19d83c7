// Tokenizes documents into an indexed dataset, in parallel and in flat memory.
#pragma once

#include <m3d/data/corpus/documents.hpp>
#include <m3d/data/corpus/framing.hpp>
#include <m3d/tokenizer.hpp>

namespace m3d::corpus {

/// Raise this with any change that alters the files written, so that caches are rebuilt.
inline constexpr int tokenize_version = 2;

/// All that decides the result.
struct TokenizeRequest {
  Documents& documents;
  Tokenizer tokenizer;
  bool sentences = false;  ///< Each sentence is a sequence, instead of each document.
  Framing framing;
};

/// What to tell the user.
struct Summary {
  std::string written;
  std::string skipped;  ///< Empty if nothing was.
  Coverage coverage;
};

/// Writes `prefix`.bin and `prefix`.idx, which do not depend on the number of threads. Input that
/// gives no token, or that fails Coverage::review, is bad input, and leaves no file.
Summary tokenize(const Context& context, const TokenizeRequest& request, const std::string& prefix);

}  // namespace m3d::corpus
