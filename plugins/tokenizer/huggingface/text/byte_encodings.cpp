// GPT-2's byte-level alphabet, byte-fallback tokens and base64.
#include "text/byte_encodings.hpp"

#include <array>
#include <m3d/support/text/utf8.hpp>

namespace m3d::tokenizer {
namespace {

constexpr auto character_of_byte = [] {
  std::array<char32_t, 256> codes{};
  char32_t next = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    codes[byte] = visible ? byte : next++;
  }
  return codes;
}();

constexpr auto byte_of_character = [] {
  std::array<int, 324> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[character_of_byte[byte]] = byte;
  return bytes;
}();

constexpr std::string_view base64_digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

}  // namespace

std::string to_byte_level(std::string_view bytes) {
  std::string token;
  for (const char byte : bytes) text::append_utf8(token, character_of_byte[static_cast<unsigned char>(byte)]);
  return token;
}

std::optional<std::string> from_byte_level(std::string_view token) {
  std::string bytes;
  for (std::size_t at = 0; at < token.size();) {
    const char32_t code = text::next_code_point(token, at);
    if (code >= byte_of_character.size() || byte_of_character[code] < 0) return std::nullopt;
    bytes += static_cast<char>(byte_of_character[code]);
  }
  return bytes;
}

int fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || token.back() != '>') return -1;
  constexpr std::string_view digits = "0123456789ABCDEF";
  const std::size_t high = digits.find(token[3]);
  const std::size_t low = digits.find(token[4]);
  return high < 16 && low < 16 ? static_cast<int>(high * 16 + low) : -1;
}

std::string to_base64(std::string_view bytes) {
  std::string text;
  uint32_t held = 0;
  int bits = 0;
  for (const char byte : bytes) {
    held = held << 8 | static_cast<unsigned char>(byte);
    for (bits += 8; bits >= 6; bits -= 6) text += base64_digits[held >> (bits - 6) & 63];
  }
  if (bits > 0) text += base64_digits[held << (6 - bits) & 63];
  text.resize((text.size() + 3) / 4 * 4, '=');
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string bytes;
  std::size_t held = 0;
  int bits = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const std::size_t value = base64_digits.find(digit);
    if (value == std::string_view::npos) return std::nullopt;
    held = held << 6 | value;
    for (bits += 6; bits >= 8; bits -= 8) bytes += static_cast<char>(held >> (bits - 8));
  }
  return bytes;
}

}  // namespace m3d::tokenizer
