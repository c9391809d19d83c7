// Dropout's masks with Highway, compiled for each instruction set.
#include "masks.hpp"

#include <cstring>

#include "targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "masks.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace m3d::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> floats;
constexpr hn::ScalableTag<uint32_t> words;
constexpr hn::ScalableTag<uint64_t> products;
using Words = hn::Vec<decltype(words)>;
constexpr int64_t lanes = hn::MaxLanes(words);
constexpr int64_t group = DropoutMask::group;

HWY_INLINE Words all(uint64_t low_bits) { return hn::Set(words, static_cast<uint32_t>(low_bits)); }
HWY_INLINE Words multiply_even(Words x, uint32_t factor) {
  return hn::BitCast(words, hn::MulEven(x, all(factor)));
}
HWY_INLINE Words odd_to_even(Words x) {
  return hn::BitCast(words, hn::ShiftRight<32>(hn::BitCast(products, x)));
}
HWY_INLINE Words interleave(Words even, Words odd) {
  return hn::OddEven(hn::BitCast(words, hn::ShiftLeft<32>(hn::BitCast(products, odd))), even);
}

/// Philox's four words, for each lane.
struct State {
  Words a, b, c, d;
};

/// One round, for the even lanes only. The odd lanes take the high halves of the products.
HWY_INLINE State mix(const State& x, Words key0, Words key1) {
  const Words first = multiply_even(x.a, 0xD2511F53);
  const Words second = multiply_even(x.c, 0xCD9E8D57);
  return {hn::Xor(odd_to_even(second), hn::Xor(x.b, key0)), second,
          hn::Xor(odd_to_even(first), hn::Xor(x.d, key1)), first};
}

/// m3d::philox, for the mask's index of each lane's row and group.
HWY_INLINE State draw(const MaskPlane& at, Words rows, Words groups) {
  const auto stream = static_cast<uint64_t>(at.sample);
  const Words low = hn::Or(hn::ShiftLeft<24>(rows), groups);
  const Words high = hn::Or(all(DropoutMask::index(at.plane, 0, 0) >> 32U), hn::ShiftRight<8>(rows));
  State even{low, high, all(stream), all(stream >> 32U)};
  State odd{odd_to_even(low), odd_to_even(high), even.c, even.d};
  Words key0 = all(at.mask.key);
  Words key1 = all(at.mask.key >> 32U);
  for (int round = 0; round < 10; ++round) {
    even = mix(even, key0, key1);
    odd = mix(odd, key0, key1);
    key0 = hn::Add(key0, all(0x9E3779B9));
    key1 = hn::Add(key1, all(0xBB67AE85));
  }
  return {interleave(even.a, odd.a), interleave(even.b, odd.b), interleave(even.c, odd.c),
          interleave(even.d, odd.d)};
}

/// Scales the values whose 16-bit numbers keep them, and zeroes the others.
HWY_INLINE auto drop(const DropoutMask& mask, Words numbers, hn::Vec<decltype(floats)> values) {
  constexpr hn::ScalableTag<int32_t> integers;
  const auto dropped = hn::Lt(hn::BitCast(integers, numbers), hn::BitCast(integers, all(mask.threshold)));
  return hn::IfThenZeroElse(hn::RebindMask(floats, dropped),
                            hn::Mul(values, hn::Set(floats, static_cast<float>(mask.scale))));
}

void drop_row(const MaskPlane& plane, int64_t row, int64_t count, const float* x, float* y) {
  const MaskPlane at = plane;  // A copy, which the stores cannot alias.
  constexpr hn::Rebind<uint16_t, decltype(words)> halves;
  constexpr int64_t chunk = lanes * group;
  for (int64_t first = 0; first < count; first += chunk) {
    const State drawn = draw(at, all(row), hn::Iota(words, static_cast<uint32_t>(first / group)));
    HWY_ALIGN uint32_t pairs[chunk / 2];
    HWY_ALIGN uint16_t numbers[chunk];
    hn::StoreInterleaved4(drawn.a, drawn.b, drawn.c, drawn.d, words, pairs);
    std::memcpy(numbers, pairs, sizeof(numbers));
    const int64_t size = std::min(chunk, count - first);
    int64_t i = 0;
    for (; i + lanes <= size; i += lanes) {
      const Words wide = hn::PromoteTo(words, hn::Load(halves, numbers + i));
      hn::StoreU(drop(at.mask, wide, hn::LoadU(floats, x + first + i)), floats, y + first + i);
    }
    for (; i < size; ++i) {
      y[first + i] = numbers[i] < at.mask.threshold ? 0 : x[first + i] * static_cast<float>(at.mask.scale);
    }
  }
}

/// Writes the factors of the two columns that share a word.
HWY_INLINE void store_pair(const DropoutMask& mask, Words pair, Target factors) {
  const auto one = hn::Set(floats, 1);
  hn::StoreU(drop(mask, hn::And(pair, all(0xFFFF)), one), floats, factors[0]);
  hn::StoreU(drop(mask, hn::ShiftRight<16>(pair), one), floats, factors[1]);
}

void transposed_factors(const MaskPlane& plane, int64_t first_row, int64_t rows, int64_t first_column,
                        int64_t columns, Target factors) {
  const MaskPlane at = plane;
  for (int64_t i = 0; i < rows; i += lanes) {
    const Words lane_rows = hn::Iota(words, static_cast<uint32_t>(first_row + i));
    for (int64_t j = 0; j < columns; j += group) {
      const State drawn = draw(at, lane_rows, all((first_column + j) / group));
      store_pair(at.mask, drawn.a, {factors[j] + i, factors.stride});
      store_pair(at.mask, drawn.b, {factors[j + 2] + i, factors.stride});
      store_pair(at.mask, drawn.c, {factors[j + 4] + i, factors.stride});
      store_pair(at.mask, drawn.d, {factors[j + 6] + i, factors.stride});
    }
  }
}

constexpr Masks masks{drop_row, transposed_factors};

}  // namespace
}  // namespace m3d::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace m3d::cpu {

const Masks& masks_for(Instructions instructions) { return *M3D_CHOOSE(instructions, masks); }

}  // namespace m3d::cpu
#endif
