#include <algorithm>
#include <bit>
#include <m3d/collectives/sums.hpp>
#include <m3d/cpu.hpp>

namespace m3d::exchange {
namespace {

template <class T>
struct Plain {
  using Stored = T;
  static T widen(T value) { return value; }
  static T narrow(T value) { return value; }
};

struct Bf16 {
  using Stored = uint16_t;
  static float widen(uint16_t code) { return std::bit_cast<float>(uint32_t{code} << 16U); }
  static uint16_t narrow(float value) {
    // A NaN here is a sum of widened values, so its low half is zero and cannot carry.
    const auto bits = std::bit_cast<uint32_t>(value);
    return static_cast<uint16_t>((bits + 0x7FFFU + (bits >> 16U & 1U)) >> 16U);
  }
};

struct Fp16 {
  using Stored = uint16_t;
  static constexpr uint32_t rebias = (127U - 15U) << 23U;

  static float widen(uint16_t code) {
    const uint32_t size = code & 0x7FFFU;
    const uint32_t normal = (size << 13U) + (size >= 0x7C00U ? 2 * rebias : rebias);
    const auto denormal = std::bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(size)) * 0x1p-24F);
    return std::bit_cast<float>((size < 0x400U ? denormal : normal) | (code & 0x8000U) << 16U);
  }
  static uint16_t narrow(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t size = bits & 0x7FFFFFFFU;
    const uint32_t normal = std::min((size - rebias + 0xFFFU + (size >> 13U & 1U)) >> 13U, 0x7C00U);
    // The last place of 0.5 is the least denormal, so adding it does the rounding.
    const uint32_t denormal = std::bit_cast<uint32_t>(std::bit_cast<float>(size) + 0.5F) & 0x7FFU;
    const uint32_t code = size < std::bit_cast<uint32_t>(0x1p-14F) ? denormal : normal;
    return static_cast<uint16_t>((size > 0x7F800000U ? 0x7E00U : code) | (bits >> 16U & 0x8000U));
  }
};

template <class Format>
void sum_as(std::span<const std::byte* const> terms, std::byte* destination, int64_t count) {
  using Stored = typename Format::Stored;
  constexpr int64_t block = 256;
  std::array<decltype(Format::widen({})), block> totals;
  for (int64_t start = 0; start < count; start += block) {
    const int64_t size = std::min(block, count - start);
    const auto term = [&](std::size_t i) { return reinterpret_cast<const Stored*>(terms[i]) + start; };
    const Stored* first = term(0);
    const Stored* last = term(terms.size() - 1);
    Stored* to = reinterpret_cast<Stored*>(destination) + start;
    if (terms.size() == 2) {
      M3D_INDEPENDENT
      for (int64_t i = 0; i < size; ++i)
        to[i] = Format::narrow(Format::widen(first[i]) + Format::widen(last[i]));
      continue;
    }
    M3D_INDEPENDENT
    for (int64_t i = 0; i < size; ++i) totals[i] = Format::widen(first[i]);
    for (std::size_t middle = 1; middle + 1 < terms.size(); ++middle) {
      const Stored* next = term(middle);
      M3D_INDEPENDENT
      for (int64_t i = 0; i < size; ++i) totals[i] += Format::widen(next[i]);
    }
    M3D_INDEPENDENT
    for (int64_t i = 0; i < size; ++i) to[i] = Format::narrow(totals[i] + Format::widen(last[i]));
  }
}

/// Calls `body` with the dtype's format, and returns false if it has none.
template <class Body>
bool with_format(m3d_dtype dtype, const Body& body) {
  switch (dtype) {
    case M3D_INT32:
      return body(Plain<uint32_t>{}), true;
    case M3D_INT64:
      return body(Plain<uint64_t>{}), true;
    case M3D_FP32:
      return body(Plain<float>{}), true;
    case M3D_FP64:
      return body(Plain<double>{}), true;
    case M3D_FP16:
      return body(Fp16{}), true;
    case M3D_BF16:
      return body(Bf16{}), true;
    default:
      return false;
  }
}

}  // namespace

bool can_sum(m3d_dtype dtype) {
  return with_format(dtype, [](auto /*format*/) {});
}

void sum(m3d_dtype dtype, std::span<const std::byte* const> terms, std::byte* to, int64_t count) {
  // Additions alone round alike with every instruction set.
  with_format(dtype, [&]<class Format>(Format /*format*/) {
    vectorized(machine_instructions(), [&] { sum_as<Format>(terms, to, count); });
  });
}

}  // namespace m3d::exchange
