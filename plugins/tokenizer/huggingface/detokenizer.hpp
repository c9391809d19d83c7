// From ids back to text.
#pragma once

#include "text/matcher.hpp"

namespace m3d::tokenizer {

class Detokenizer {
 public:
  Detokenizer(const Description& description, int32_t count);

  /// Appends the bytes, which may end inside a character.
  void decode(std::span<const int32_t> ids, std::string& text) const;
  bool continues_word(int32_t id) const;

 private:
  struct Step {
    DecoderStep decoding;
    std::unique_ptr<Matcher> matcher;  ///< For the steps that replace.

    /// What becomes of the token at `index` of `count`.
    std::string apply(std::string token, std::size_t index, std::size_t count) const;
  };

  std::vector<std::string> texts_;  ///< By id.
  std::vector<bool> continues_;     ///< By id.
  std::vector<Step> steps_;
};

}  // namespace m3d::tokenizer
