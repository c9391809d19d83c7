// Looks text up in the double-array trie of a precompiled character map.
#include "normalizers/charsmap.hpp"

#include <utf8proc.h>

#include <cstring>
#include <m3d/error.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/utf8.hpp>

namespace m3d::tokenizer {
namespace {

// A unit of the trie (Darts-clone) is a leaf with a value, or a node with a label and its children's offset.
constexpr uint32_t leaf_bit = 1U << 31;
constexpr uint32_t has_leaf_bit = 1U << 8;
uint32_t offset_of(uint32_t unit) { return (unit >> 10) << ((unit & (1U << 9)) >> 6); }

bool breaks_between(char32_t before, char32_t after, utf8proc_int32_t* state) {
  return utf8proc_grapheme_break_stateful(static_cast<utf8proc_int32_t>(before),
                                          static_cast<utf8proc_int32_t>(after), state);
}

std::size_t grapheme_end(std::string_view text, std::size_t at) {
  utf8proc_int32_t state = 0;
  char32_t before = text::next_code_point(text, at);
  for (std::size_t next = at; next < text.size(); at = next) {
    const char32_t after = text::next_code_point(text, next);
    if (breaks_between(before, after, &state)) break;
    before = after;
  }
  return at;
}

}  // namespace

Charsmap::Charsmap(std::string_view bytes, const std::string& source) {
  uint32_t size = 0;
  if (bytes.size() >= sizeof size) std::memcpy(&size, bytes.data(), sizeof size);
  if (size == 0 || size % sizeof(uint32_t) != 0 || size > bytes.size() - sizeof size ||
      !text::is_utf8(bytes.substr(sizeof size + size))) {
    throw bad_input(source, ": the normalizer's precompiled_charsmap is damaged");
  }
  units_.resize(size / sizeof(uint32_t));
  std::memcpy(units_.data(), bytes.data() + sizeof size, size);
  replacements_ = bytes.substr(sizeof size + size);
  for (int code = 1; code < 0x80; ++code) {
    std::string out;
    apply_to_grapheme(std::string(1, static_cast<char>(code)), out);
    if (out.size() == 1 && code != '\r') ascii_[code] = out[0];  // CR LF is one grapheme.
  }
}

std::optional<std::string_view> Charsmap::find(std::string_view text) const {
  uint32_t node = offset_of(units_[0]);
  for (const char byte : text) {
    const auto label = static_cast<unsigned char>(byte);
    node ^= label;
    if (label == 0 || node >= units_.size()) break;
    const uint32_t unit = units_[node];
    if ((unit & (leaf_bit | 0xFF)) != label) break;
    node ^= offset_of(unit);
    if ((unit & has_leaf_bit) != 0 && node < units_.size()) {
      return replacements_.c_str() + text::character_start(replacements_, units_[node] & ~leaf_bit);
    }
  }
  return std::nullopt;
}

void Charsmap::apply_to_grapheme(std::string_view grapheme, std::string& out) const {
  constexpr std::size_t longest_whole = 5;  // A longer grapheme is looked up by characters.
  if (const auto whole = grapheme.size() <= longest_whole ? find(grapheme) : std::nullopt) {
    out += *whole;
    return;
  }
  for (std::size_t begin = 0, end = 0; begin < grapheme.size(); begin = end) {
    text::next_code_point(grapheme, end);
    const std::string_view character = grapheme.substr(begin, end - begin);
    out += find(character).value_or(character);
  }
}

void Charsmap::apply(std::string_view text, std::string& out) const {
  for (std::size_t at = 0; at < text.size();) {
    const char quick = ascii_[static_cast<unsigned char>(text[at])];
    if (quick != 0 && at + 1 < text.size() && text::is_ascii(text[at + 1])) {
      out += quick;
      ++at;
      continue;
    }
    const std::size_t end = grapheme_end(text, at);
    apply_to_grapheme(text.substr(at, end - at), out);
    at = end;
  }
}

bool Charsmap::stands_alone(char32_t code) {
  return breaks_between('a', code, nullptr) && breaks_between(code, 'a', nullptr);
}

}  // namespace m3d::tokenizer
