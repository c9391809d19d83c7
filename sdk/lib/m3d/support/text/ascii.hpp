// ASCII classes and comparisons that do not depend on the locale.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace m3d::text {

constexpr size_t npos = std::string_view::npos;

constexpr bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }
constexpr bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
constexpr bool is_lower(char byte) { return byte >= 'a' && byte <= 'z'; }
constexpr bool is_upper(char byte) { return byte >= 'A' && byte <= 'Z'; }
constexpr bool is_letter(char byte) { return is_lower(byte) || is_upper(byte); }
constexpr bool is_space(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }
constexpr char to_lower(char byte) { return is_upper(byte) ? static_cast<char>(byte - 'A' + 'a') : byte; }

inline std::string to_lower(std::string_view text) {
  std::string lowered(text);
  for (char& byte : lowered) byte = to_lower(byte);
  return lowered;
}

/// True if `text` starts with `lowercase`, in either case.
constexpr bool starts_with_any_case(std::string_view text, std::string_view lowercase) {
  return text.size() >= lowercase.size() &&
         std::equal(lowercase.begin(), lowercase.end(), text.begin(),
                    [](char wanted, char found) { return wanted == to_lower(found); });
}

constexpr std::string_view trim_left(std::string_view text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  return text;
}
constexpr std::string_view trim_right(std::string_view text) {
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}
constexpr std::string_view trim(std::string_view text) { return trim_left(trim_right(text)); }
constexpr bool is_blank(std::string_view text) { return trim_left(text).empty(); }

/// Removes the first line from `text`, and returns it without its `end`.
constexpr std::string_view take_line(std::string_view& text, char end = '\n') {
  const std::string_view line = text.substr(0, text.find(end));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line;
}

/// The parts between the separators, of which there is at least one.
inline std::vector<std::string_view> split(std::string_view list, char separator) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= list.size(); start += parts.back().size() + 1)
    parts.push_back(list.substr(start, list.find(separator, start) - start));
  return parts;
}

/// Removes `prefix` and the white space after it, if `text` starts with it.
constexpr bool consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text = trim_left(text.substr(prefix.size()));
  return true;
}

/// The whole number that `text` is, if it is nothing else and fits the type.
template <class Integer>
std::optional<Integer> parse_integer(std::string_view text, int base = 10) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

/// True if JSON text has `"key":`. A quote inside a string is escaped, so no string's text can pass for it.
inline bool has_json_key(std::string_view json, std::string_view key) {
  const std::string quoted = std::string(1, '"').append(key).append(1, '"');
  for (size_t at = json.find(quoted); at != npos; at = json.find(quoted, at + 1)) {
    if (trim_left(json.substr(at + quoted.size())).starts_with(':')) return true;
  }
  return false;
}

/// A set of bytes, for scanning faster than find_first_of does.
class ByteSet {
 public:
  constexpr explicit ByteSet(std::string_view bytes) {
    for (const char byte : bytes) members_[static_cast<unsigned char>(byte)] = true;
  }
  /// This set and the control characters.
  constexpr ByteSet with_controls() const {
    ByteSet wider = *this;
    for (size_t byte = 0; byte < 0x20; ++byte) wider.members_[byte] = true;
    return wider;
  }

  constexpr bool has(char byte) const { return members_[static_cast<unsigned char>(byte)]; }
  /// The position of the first member at or after `from`, or the size of `text`.
  constexpr size_t find(std::string_view text, size_t from = 0) const {
    while (from + 4 <= text.size() &&
           (bit(text[from]) | bit(text[from + 1]) | bit(text[from + 2]) | bit(text[from + 3])) == 0) {
      from += 4;
    }
    while (from < text.size() && !has(text[from])) ++from;
    return from;
  }
  /// The position of the first other byte at or after `from`, or the size of `text`.
  constexpr size_t skip(std::string_view text, size_t from = 0) const {
    while (from < text.size() && has(text[from])) ++from;
    return from;
  }

 private:
  constexpr unsigned bit(char byte) const { return static_cast<unsigned>(has(byte)); }

  std::array<bool, 256> members_{};
};

/// A fixed set of words, written as one string with `separator` between them.
template <size_t Count>
class WordSet {
 public:
  constexpr WordSet(std::string_view words, char separator) {
    for (std::string_view& word : words_) word = take_line(words, separator);
    std::sort(words_.begin(), words_.end(), shorter);
  }
  constexpr bool has(std::string_view word) const {
    return std::binary_search(words_.begin(), words_.end(), word, shorter);
  }

 private:
  static constexpr bool shorter(std::string_view left, std::string_view right) {
    return left.size() != right.size() ? left.size() < right.size() : left < right;
  }

  std::array<std::string_view, Count> words_{};
};

/// True if `word` is one of those in the constant `Words`, which has `Separator` between them.
template <const std::string_view& Words, char Separator = ' '>
bool is_among(std::string_view word) {
  static constexpr WordSet<std::count(Words.begin(), Words.end(), Separator) + 1> set(Words, Separator);
  return set.has(word);
}

}  // namespace m3d::text
