// The special tokens around each document, and the limit on text that a tokenizer cannot encode.
#pragma once

#include <m3d/context.hpp>
#include <m3d/tokenizer.hpp>
#include <vector>

namespace m3d::corpus {

struct Framing {
  std::vector<int32_t> start;      ///< Before each document, unless its text begins with them.
  std::vector<int32_t> end;        ///< After each.
  std::vector<int32_t> separator;  ///< Between two. It counts with the first.

  /// One line, for the cache's key.
  std::string describe() const;
};

/// The tokenizer's start tokens, unless the dataset's option `start_token` is false.
std::vector<int32_t> start_tokens(const Context& dataset, const Tokenizer& tokenizer);

/// For packed samples, by the dataset's options `start_token` and `separator`.
Framing packed_framing(const Context& dataset, const Tokenizer& tokenizer);

/// The option `max_unknown`: the largest fraction of the bytes that the tokenizer may be unable to encode.
double max_unknown(const Context& context);

/// How much of some text a tokenizer could not spell.
struct Coverage {
  int64_t bytes = 0;
  int64_t unknown_bytes = 0;

  /// Appends the text's ids, and counts it.
  void encode(const Tokenizer& tokenizer, std::string_view text, std::vector<int32_t>& ids) {
    unknown_bytes += static_cast<int64_t>(tokenizer.encode(text, ids));
    bytes += std::ssize(text);
  }
  Coverage& operator+=(const Coverage& other) {
    bytes += other.bytes;
    unknown_bytes += other.unknown_bytes;
    return *this;
  }
  /// Notes the count, if there is one. Above the share in the option `max_unknown`, that is bad input.
  void review(const Context& context, std::string_view name) const;
};

}  // namespace m3d::corpus
