// Reads and writes Unigram scores with the rounding of `tokenizers`.
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <m3d/support/text/ascii.hpp>

#include "loaders/vocabulary_json.hpp"

namespace m3d::tokenizer {

double read_score(std::string_view written, double exact) {
  // It takes the digits that fit into 64 bits, converts them, and divides by a power of ten.
  uint64_t digits = 0;
  int decimals = 0;
  const std::size_t point = written.find('.');
  const std::size_t end = std::min(written.find_first_of("eE"), written.size());
  for (std::size_t at = 0; at < end; ++at) {
    if (!text::is_digit(written[at])) continue;
    const auto digit = static_cast<uint64_t>(written[at] - '0');
    if (digits > (UINT64_MAX - digit) / 10) {
      if (at < point) return exact;
      break;
    }
    digits = digits * 10 + digit;
    decimals += at > point ? 1 : 0;
  }
  int16_t exponent = 0;
  if (end < written.size())
    std::from_chars(written.data() + end + 1, written.data() + written.size(), exponent);
  decimals -= exponent;
  constexpr int largest_exact_power = 22;
  if (decimals < 0 || decimals > largest_exact_power || (end < written.size() && exponent == 0)) return exact;
  double power = 1;
  for (int i = 0; i < decimals; ++i) power *= 10;
  return std::copysign(static_cast<double>(digits) / power, exact);
}

std::string write_score(double score) {
  std::array<char, 400> buffer{};
  const auto write = [&](auto... format) {
    return std::string(buffer.data(),
                       std::to_chars(buffer.data(), buffer.data() + buffer.size(), score, format...).ptr);
  };
  std::string shortest = write(std::chars_format::fixed);
  if (shortest.find('.') == std::string::npos) return shortest + ".0";
  if (read_score(shortest, score) == score) return shortest;
  for (int decimals = 12; decimals <= 22; ++decimals) {
    if (std::string text = write(std::chars_format::fixed, decimals); read_score(text, score) == score)
      return text;
  }
  return shortest;
}

}  // namespace m3d::tokenizer
