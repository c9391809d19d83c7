// SentencePiece's precompiled character map, applied as Hugging Face `tokenizers` applies it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace m3d::tokenizer {

class Charsmap {
 public:
  /// `bytes` hold the size of a double-array trie, the trie, and the replacements, each ended by a zero.
  Charsmap(std::string_view bytes, const std::string& source);

  /// Appends the rewritten text.
  void apply(std::string_view text, std::string& out) const;

  /// True if the character never shares a grapheme cluster with a letter or a space beside it.
  static bool stands_alone(char32_t code);

 private:
  /// The replacement of the shortest key that `text` starts with.
  std::optional<std::string_view> find(std::string_view text) const;
  void apply_to_grapheme(std::string_view grapheme, std::string& out) const;

  std::vector<uint32_t> units_;
  std::string replacements_;
  /// What an ASCII character becomes before another. 0 means the slow path.
  std::array<char, 256> ascii_{};
};

}  // namespace m3d::tokenizer
