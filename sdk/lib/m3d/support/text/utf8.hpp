// UTF-8: checking, reading and writing code points.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace m3d::text {

constexpr bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }
constexpr bool is_surrogate(char32_t code) { return code >= 0xD800 && code <= 0xDFFF; }
constexpr char32_t join_surrogates(char32_t high, char32_t low) {
  return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
}

/// The length of the longest start of `text` that is complete, well-formed UTF-8.
size_t valid_utf8_prefix(std::string_view text);
inline bool is_utf8(std::string_view text) { return valid_utf8_prefix(text) == text.size(); }

/// Throws a bad-input error that gives `name`, the line, the column and the byte, unless `text` is UTF-8.
void require_utf8(std::string_view text, std::string_view name);

/// Appends a Unicode scalar value.
void append_utf8(std::string& text, char32_t code);

/// The code point at `position`, which must be inside `text` and moves past it. Ill-formed bytes give
/// an unspecified value, and are never read past the end.
inline char32_t next_code_point(std::string_view text, size_t& position) {
  const auto lead = static_cast<unsigned char>(text[position++]);
  if (lead < 0x80) return lead;
  int more = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
  char32_t code = lead & (0x3FU >> more);
  for (; more > 0 && position < text.size() && is_continuation(text[position]); --more) {
    code = code << 6 | (static_cast<unsigned char>(text[position++]) & 0x3FU);
  }
  return code;
}

/// The start of the character that holds byte `position`, or the end if that is past it.
inline size_t character_start(std::string_view text, size_t position) {
  if (position >= text.size()) return text.size();
  while (position > 0 && is_continuation(text[position])) --position;
  return position;
}

/// @{ These give 0 for empty text.
inline char32_t first_code_point(std::string_view text) {
  size_t at = 0;
  return text.empty() ? 0 : next_code_point(text, at);
}
inline char32_t last_code_point(std::string_view text) {
  return first_code_point(text.substr(character_start(text, text.size() - 1)));
}
/// @}

}  // namespace m3d::text
