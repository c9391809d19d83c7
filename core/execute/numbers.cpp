#include "core/execute/numbers.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace m3d::core {
namespace {

/// What fp32's exponent field has more than fp16's, for the same number.
constexpr uint32_t rebias = (127U - 15U) << 23U;

/// Drops low bits, rounding to nearest even. A fraction that overflows carries into the exponent.
uint32_t round_off(uint32_t bits, uint32_t count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1U)) >> count;
}

uint16_t narrow(float value, m3d_dtype dtype) {
  if (std::isnan(value)) return 0x7FFF;
  if (dtype == M3D_BF16) return static_cast<uint16_t>(round_off(std::bit_cast<uint32_t>(value), 16));
  const float size = std::abs(value);
  const uint32_t code = size < 0x1p-14F ? static_cast<uint32_t>(std::nearbyint(size * 0x1p24F))
                                        : round_off(std::bit_cast<uint32_t>(size) - rebias, 13);
  return static_cast<uint16_t>((std::signbit(value) ? 0x8000U : 0U) | std::min(code, 0x7C00U));
}

float widen(uint16_t bits, m3d_dtype dtype) {
  if (dtype == M3D_BF16) return std::bit_cast<float>(uint32_t{bits} << 16U);
  const uint32_t code = bits & 0x7FFFU;
  const float size = code < 0x400 ? static_cast<float>(code) * 0x1p-24F
                                  : std::bit_cast<float>((code << 13U) + (code < 0x7C00 ? 1 : 2) * rebias);
  return code == bits ? size : -size;
}

template <class T>
std::span<const T> elements(std::string_view bytes) {
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

}  // namespace

void encode(std::span<const double> values, m3d_dtype dtype, std::byte* to) {
  if (dtype == M3D_FP64) {
    std::ranges::copy(values, reinterpret_cast<double*>(to));
  } else if (dtype == M3D_FP32) {
    std::ranges::copy(values, reinterpret_cast<float*>(to));
  } else {
    std::ranges::transform(values, reinterpret_cast<uint16_t*>(to),
                           [dtype](double value) { return narrow(static_cast<float>(value), dtype); });
  }
}

std::string converted(std::string_view bytes, m3d_dtype from, m3d_dtype to) {
  const std::size_t count = bytes.size() / (M3D_DTYPE_BITS(from) / 8);
  const std::size_t width = M3D_DTYPE_BITS(to) / 8;
  std::string result(count * width, '\0');
  for (std::size_t i = 0; i < count; ++i) {
    const double value =
        from == M3D_FP32 ? elements<float>(bytes)[i] : widen(elements<uint16_t>(bytes)[i], from);
    encode({&value, 1}, to, reinterpret_cast<std::byte*>(&result[i * width]));
  }
  return result;
}

bool all_finite(std::string_view bytes, m3d_dtype dtype) {
  const auto finite = [](auto value) { return std::isfinite(value); };
  if (dtype == M3D_FP64) return std::ranges::all_of(elements<double>(bytes), finite);
  if (dtype == M3D_FP32) return std::ranges::all_of(elements<float>(bytes), finite);
  return std::ranges::all_of(elements<uint16_t>(bytes), finite,
                             [dtype](uint16_t bits) { return widen(bits, dtype); });
}

}  // namespace m3d::core
