/// @file
/// 16-bit floating-point numbers on the host. fp16 is `Half<10>`, and bf16 is `Half<7>`.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace m3d {

/// A 16-bit format laid out as in IEEE 754: a sign, an exponent and `Fraction` bits of fraction.
template <int Fraction>
class Half {
 public:
  /// Rounds to nearest even.
  explicit Half(double value) {
    const double size = std::abs(value);
    uint64_t code = infinity | 1U << (Fraction - 1);  // A quiet NaN.
    if (size < least_normal) {
      code = static_cast<uint64_t>(std::nearbyint(size / least_denormal));
    } else if (!std::isnan(size)) {
      // A fraction that rounds up carries into the exponent.
      const uint64_t bits = std::bit_cast<uint64_t>(size) - rebias;
      const uint64_t under_half = (uint64_t{1} << (dropped - 1)) - 1;
      code = std::min((bits + under_half + (bits >> dropped & 1U)) >> dropped, infinity);
    }
    bits_ = static_cast<uint16_t>((std::bit_cast<uint64_t>(value) >> 48U & sign) | code);
  }

  /// Exact.
  explicit operator double() const {
    if constexpr (Fraction == 7) return std::bit_cast<float>(uint32_t{bits_} << 16U);
    const uint64_t code = bits_ & ~sign;
    uint64_t bits = (code << dropped) + rebias;
    if (code >= infinity) bits |= uint64_t{0x7FF} << 52U;
    if (code >> Fraction == 0) bits = std::bit_cast<uint64_t>(static_cast<int>(code) * least_denormal);
    return std::bit_cast<double>(bits | (bits_ & sign) << 48U);
  }

 private:
  static constexpr uint64_t sign = 0x8000;
  static constexpr uint64_t infinity = (sign - 1) >> Fraction << Fraction;
  static constexpr int dropped = 52 - Fraction;  // Of a double's 52 bits of fraction.
  // What a double's exponent field has more than this format's, for the same number.
  static constexpr uint64_t rebias = (1023 - (infinity >> (Fraction + 1))) << 52U;
  static constexpr double least_normal = std::bit_cast<double>(rebias + (uint64_t{1} << 52U));
  static constexpr double least_denormal = least_normal / (1U << Fraction);

  uint16_t bits_;
};

}  // namespace m3d
