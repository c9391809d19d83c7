// Numbers as a reader wants them in a message.
#pragma once

#include <array>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

namespace m3d::io {

/// "1,234,567", for a number that is not negative.
inline std::string grouped(int64_t number) {
  std::string text = std::to_string(number);
  for (std::size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, 1, ',');
  return text;
}

/// "1 token" or "1,024 tokens".
inline std::string counted(int64_t number, std::string_view noun) {
  return grouped(number).append(" ").append(noun).append(number == 1 ? "" : "s");
}

/// "3.14", rounded to so many decimals.
inline std::string fixed(double number, int decimals) {
  std::array<char, 400> digits{};  // The largest double has 309.
  return {digits.data(),
          std::to_chars(digits.begin(), digits.end(), number, std::chars_format::fixed, decimals).ptr};
}

}  // namespace m3d::io
