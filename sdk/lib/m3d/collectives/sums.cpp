// Vectorised sums of a reduction's terms, for each dtype.
#include <algorithm>
#include <array>
#include <m3d/collectives/sums.hpp>
#include <m3d/cpu.hpp>
#include <m3d/half.hpp>

namespace m3d::collectives {
namespace {

/// A NaN that is a sum of bf16 numbers has zeros in its low half, so rounding needs no test for one. That
/// makes the loop a fifth faster.
struct Bf16Sum : HalfFormat<7> {
  static Stored encode(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return static_cast<Stored>((bits + 0x7FFFU + (bits >> 16U & 1U)) >> 16U);
  }
};

template <class Format>
void sum_as(std::span<const std::byte* const> terms, std::byte* destination, int64_t count) {
  using Stored = typename Format::Stored;
  constexpr int64_t block = 256;
  std::array<decltype(Format::decode({})), block> totals;
  for (int64_t start = 0; start < count; start += block) {
    const int64_t size = std::min(block, count - start);
    const auto term = [&](std::size_t i) { return reinterpret_cast<const Stored*>(terms[i]) + start; };
    const Stored* first = term(0);
    const Stored* last = term(terms.size() - 1);
    Stored* to = reinterpret_cast<Stored*>(destination) + start;
    if (terms.size() == 2) {
      M3D_INDEPENDENT
      for (int64_t i = 0; i < size; ++i)
        to[i] = Format::encode(Format::decode(first[i]) + Format::decode(last[i]));
      continue;
    }
    M3D_INDEPENDENT
    for (int64_t i = 0; i < size; ++i) totals[i] = Format::decode(first[i]);
    for (std::size_t middle = 1; middle + 1 < terms.size(); ++middle) {
      const Stored* next = term(middle);
      M3D_INDEPENDENT
      for (int64_t i = 0; i < size; ++i) totals[i] += Format::decode(next[i]);
    }
    M3D_INDEPENDENT
    for (int64_t i = 0; i < size; ++i) to[i] = Format::encode(totals[i] + Format::decode(last[i]));
  }
}

/// Calls `body` with the dtype's format, and returns false if it has none.
template <class Body>
bool with_format(m3d_dtype dtype, const Body& body) {
  switch (dtype) {
    case M3D_INT32:
      return body(NativeFormat<uint32_t>{}), true;
    case M3D_INT64:
      return body(NativeFormat<uint64_t>{}), true;
    case M3D_FP32:
      return body(NativeFormat<float>{}), true;
    case M3D_FP64:
      return body(NativeFormat<double>{}), true;
    case M3D_FP16:
      return body(HalfFormat<10>{}), true;
    case M3D_BF16:
      return body(Bf16Sum{}), true;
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

}  // namespace m3d::collectives
