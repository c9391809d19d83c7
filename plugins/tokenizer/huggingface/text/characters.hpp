// Properties of characters, as Hugging Face `tokenizers` sees them, whatever the system's Unicode.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace m3d::tokenizer {

/// A set of these bits.
using Properties = uint16_t;
namespace property {
constexpr Properties letter = 1 << 0;       ///< \p{L} in a pattern.
constexpr Properties number = 1 << 1;       ///< \p{N} in a pattern.
constexpr Properties space = 1 << 2;        ///< \s in a pattern.
constexpr Properties digit = 1 << 3;        ///< The Digits pre-tokenizer splits it off.
constexpr Properties punctuation = 1 << 4;  ///< BERT splits it off.
constexpr Properties control = 1 << 5;      ///< BERT drops it.
constexpr Properties ideograph = 1 << 6;    ///< BERT puts spaces around it.
constexpr Properties accent = 1 << 7;       ///< Uncased BERT drops it.
constexpr Properties mark = 1 << 8;         ///< The StripAccents normalizer drops it.
/// In a normal form it may decompose, move, or join the character before it.
constexpr Properties unstable = 1 << 9;
constexpr Properties word = 1 << 10;       ///< A single_word token may not touch it.
constexpr Properties uppercase = 1 << 11;  ///< It has a lowercase form.
}  // namespace property

/// Looks up properties.
class Characters {
 public:
  Characters();

  Properties operator[](char32_t code) const { return code < basic_.size() ? basic_[code] : search(code); }
  bool has(char32_t code, Properties any) const { return ((*this)[code] & any) != 0; }

 private:
  static Properties search(char32_t code);

  std::array<Properties, 0x10000> basic_{};
};

/// The one table, which never changes.
const Characters& characters();

/// The first character of the lowercase form. Only U+0130 has a second.
char32_t to_lowercase(char32_t code);

// The text is UTF-8.

/// The character that holds byte `position`.
char32_t character_at(std::string_view text, std::size_t position);
bool is_one_character(std::string_view text);
/// @{ Without the spaces at one end, of any script.
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);
/// @}

}  // namespace m3d::tokenizer
