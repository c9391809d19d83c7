/// @file
/// 16-bit numbers on the host. fp16 is `Half<10>`, and bf16 is `Half<7>`. The conversions have no branches,
/// so the compiler vectorises a loop over them. Do not flush denormal numbers to zero around them.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace m3d {

/// Converts a format laid out as in IEEE 754: a sign, an exponent and a `Fraction`-bit fraction.
template <int Fraction>
class HalfFormat {
 public:
  using Stored = uint16_t;  ///< An element's bits.

  /// Exact.
  static float decode(uint32_t bits) {
    if constexpr (Fraction == 7) return std::bit_cast<float>(bits << 16U);
    const uint32_t code = bits & 0x7FFFU;
    const uint32_t denormal = bits_of(static_cast<float>(static_cast<int32_t>(code)) * 0x1p-24F);
    const uint32_t normal = (code << dropped) + (code >= infinity ? 2 * bias_gap : bias_gap);
    return std::bit_cast<float>((bits << 16U & float_sign) | (code < 1U << Fraction ? denormal : normal));
  }

  /// Rounds to nearest even. A NaN loses its payload.
  static Stored encode(float value) {
    const uint32_t size = bits_of(value) & ~float_sign;
    // A fraction that rounds up carries into the exponent.
    uint32_t code = (size - bias_gap + (1U << (dropped - 1)) - 1 + (size >> dropped & 1U)) >> dropped;
    if constexpr (Fraction != 7) {
      // The last place of 0.5 is 2^-24, the step of fp16's denormal numbers, so the addition rounds.
      const uint32_t denormal = bits_of(std::bit_cast<float>(size) + 0.5F) - bits_of(0.5F);
      code = size < bits_of(0x1p-14F) ? denormal : std::min(code, uint32_t{infinity});
    }
    return static_cast<Stored>((bits_of(value) & float_sign) >> 16U | (size > float_infinity ? nan : code));
  }

  /// The same. An inexact number first goes to the float with an odd fraction, from which rounding again
  /// gives what rounding once would (Boldo and Melquiond, 2008).
  static Stored encode(double value) {
    const auto nearest = static_cast<float>(value);
    const uint32_t truncated = bits_of(nearest) - (std::abs(nearest) > std::abs(value) ? 1U : 0U);
    return encode(std::bit_cast<float>(truncated | (nearest != value ? 1U : 0U)));
  }

 private:
  static_assert(Fraction == 7 || Fraction == 10);
  static constexpr uint32_t float_sign = 0x80000000;
  static constexpr uint32_t float_infinity = 0x7F800000;
  static constexpr uint32_t dropped = 23 - Fraction;
  static constexpr uint32_t infinity = 0x7FFFU >> Fraction << Fraction;
  static constexpr uint32_t nan = infinity | 1U << (Fraction - 1);
  static constexpr uint32_t bias_gap = (127 - (infinity >> (Fraction + 1))) << 23U;

  static uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }
};

/// HalfFormat's interface for a type that needs no conversion, so that one loop serves all dtypes.
template <class T>
struct NativeFormat {
  using Stored = T;                                              ///< An element.
  static T decode(T value) { return value; }                     ///< The identity.
  static T encode(auto value) { return static_cast<T>(value); }  ///< Rounds as a cast does.
};

/// One 16-bit number.
template <int Fraction>
class Half {
 public:
  explicit Half(double value) : bits_(HalfFormat<Fraction>::encode(value)) {}  ///< Rounds to nearest even.
  explicit operator double() const { return HalfFormat<Fraction>::decode(bits_); }  ///< Exact.

 private:
  uint16_t bits_;
};

}  // namespace m3d
