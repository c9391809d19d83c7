#include <cstring>
#include <m3d/support/text/decoder.hpp>
#include <m3d/support/text/utf8.hpp>

namespace m3d::text {
namespace {

/// The length of the well-formed sequence of two to four bytes that starts `text`, or 0.
/// The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
size_t sequence_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t length = lead < 0xC2 || lead > 0xF4 ? 0 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (length == 0 || text.size() < length) return 0;
  const auto second = static_cast<unsigned char>(text[1]);
  const unsigned lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const unsigned highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (second < lowest || second > highest) return 0;
  for (size_t i = 2; i < length; ++i) {
    if (!is_continuation(text[i])) return 0;
  }
  return length;
}

bool sixteen_are_ascii(const char* bytes) {
  uint64_t words[2];
  std::memcpy(words, bytes, sizeof words);
  return ((words[0] | words[1]) & 0x8080808080808080U) == 0;
}

}  // namespace

size_t valid_utf8_prefix(std::string_view text) {
  size_t position = 0;
  while (position < text.size()) {
    if (static_cast<unsigned char>(text[position]) < 0x80) {
      ++position;
      while (position + 16 <= text.size() && sixteen_are_ascii(&text[position])) position += 16;
      continue;
    }
    const size_t length = sequence_length(text.substr(position));
    if (length == 0) break;
    position += length;
  }
  return position;
}

void require_utf8(std::string_view text, std::string_view name) {
  const size_t valid = valid_utf8_prefix(text);
  if (valid < text.size()) throw bad_byte(name, text, valid);
}

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int more = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>((0xFF80U >> more & 0xF0U) | code >> (6 * more));
  for (int shift = 6 * (more - 1); shift >= 0; shift -= 6) {
    text += static_cast<char>(0x80U | (code >> shift & 0x3FU));
  }
}

}  // namespace m3d::text
