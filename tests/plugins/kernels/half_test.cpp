// The 16-bit conversions that all host code shares, against the definition of IEEE 754.
#include <gtest/gtest.h>

#include <m3d/half.hpp>

namespace m3d::test {
namespace {

/// Each finite number, the tie after it, and that tie's neighbours in fp32 and in fp64.
template <int Fraction>
void expect_ieee_rounding(int bias) {
  using Format = HalfFormat<Fraction>;
  const auto value_of = [&](int code) {  // For infinity's code, the power of two after the largest number.
    const int exponent = code >> Fraction;
    const int significand = code % (1 << Fraction) + (exponent > 0 ? 1 << Fraction : 0);
    return std::ldexp(significand, std::max(exponent, 1) - bias - Fraction);
  };
  const int infinity = (2 * bias + 1) << Fraction;
  for (const int sign : {0, 0x8000}) {
    const double unit = sign != 0 ? -1 : 1;
    for (int code = 0; code < infinity; ++code) {
      ASSERT_EQ(Format::decode(sign | code), unit * value_of(code)) << code;
      ASSERT_EQ(Format::encode(unit * value_of(code)), sign | code);
      const auto around = [&]<class T>(T tie) {
        EXPECT_EQ(Format::encode(std::nextafter(tie, T(0))), sign | code);
        EXPECT_EQ(Format::encode(tie), sign | (code + code % 2));
        EXPECT_EQ(Format::encode(std::nextafter(tie, 2 * tie)), sign | (code + 1));
      };
      const double middle = unit * (value_of(code) + value_of(code + 1)) / 2;
      around(middle);
      around(static_cast<float>(middle));
      if (testing::Test::HasFailure()) return;
    }
    EXPECT_EQ(Format::decode(sign | infinity), unit * INFINITY);
    for (const double huge : {1e39, 1e300, double{INFINITY}})
      EXPECT_EQ(Format::encode(unit * huge), sign | infinity);
    EXPECT_EQ(Format::encode(unit * 1e-300), sign);
    EXPECT_TRUE(std::isnan(Format::decode(sign | (infinity + 1))));
  }
  EXPECT_TRUE(std::isnan(Format::decode(Format::encode(std::bit_cast<float>(0x7FFFFFFFU)))));
}

TEST(HalfFormat, RoundsFp16ToNearestEven) { expect_ieee_rounding<10>(15); }

TEST(HalfFormat, RoundsBf16ToNearestEven) { expect_ieee_rounding<7>(127); }

}  // namespace
}  // namespace m3d::test
