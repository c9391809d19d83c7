// Rotary positions. A thread rotates 8 pairs, so it reads all that it overwrites.
#pragma once

#include <m3d/strides.hpp>

#include "shared.cuh"

namespace m3d::cuda {

struct Rotation {
  const int32_t* positions;
  const float* table;  ///< [entries, 2, pairs]
  int64_t entries;
  int heads, head_size, pairs;
  float sign;
  int64_t x_stride, y_stride;
};

/// Rotates the pairs of a head from `first` on. `angles` has the row's cosines, and then its sines.
template <class T, bool Interleaved>
M3D_DEVICE_INLINE void rotate_pairs(const T* x, T* y, const float* angles, const Rotation& by, int first) {
  const int left = by.pairs - first;
  // Two runs of 8 channels hold the pairs.
  const int at[2] = {Interleaved ? 2 * first : first, Interleaved ? 2 * first + 8 : by.pairs + first};
  const int lefts[2] = {Interleaved ? 2 * left : left, Interleaved ? 2 * left - 8 : left};
  const Pack<T, 8> packs[2] = {load<8>(x + at[0], lefts[0]), load<8>(x + at[1], lefts[1])};
  const Pack<float, 8> cosines = load<8>(angles + first, left);
  const Pack<float, 8> sines = load<8>(angles + by.pairs + first, left);
  Floats<8> runs[2] = {packs[0].floats(), packs[1].floats()};
  M3D_UNROLL
  for (int i = 0; i < 8; ++i) {
    float& a = Interleaved ? runs[i / 4][2 * i % 8] : runs[0][i];
    float& b = Interleaved ? runs[i / 4][2 * i % 8 + 1] : runs[1][i];
    const float sine = by.sign * sines.get(i);
    const float turned = a * cosines.get(i) - b * sine;
    b = b * cosines.get(i) + a * sine;
    a = turned;
  }
  store(y + at[0], lefts[0], runs[0]);
  store(y + at[1], lefts[1], runs[1]);
}

/// A warp takes 32 of a row's runs of 8: block y the next 32.
template <class T, bool Interleaved>
__global__ void rotate_kernel(const T* x, T* y, Extent rows, Rotation by, int turned, int copied) {
  for_each_row(rows.get(), [&](int64_t row, int lane) {
    const int task = static_cast<int>(blockIdx.y) * warp_size + lane;
    if (task >= by.heads * (turned + copied)) return;
    const int part = task % (turned + copied);
    const int head = task / (turned + copied) * by.head_size;
    const T* from = x + row * by.x_stride + head;
    T* to = y + row * by.y_stride + head;
    if (part < turned) {
      const int64_t position = by.positions[row];
      const int64_t entry = position < 0 ? 0 : position < by.entries ? position : by.entries - 1;
      rotate_pairs<T, Interleaved>(from, to, by.table + entry * 2 * by.pairs, by, part * 8);
    } else {
      const int at = 2 * by.pairs + (part - turned) * 8;
      store(to + at, by.head_size - at, load<8>(from + at, by.head_size - at));
    }
  });
}

struct Rotate {
  static constexpr KernelInfo info{.op = M3D_OP_ROTATE,
                                   .inputs = 3,
                                   .attributes = {"head_size", "interleaved", "inverse"},
                                   .flags = M3D_KERNEL_COUNTED | M3D_KERNEL_STRIDED};

  static void supports(const Call& call) {
    require_float(call.input(0));
    require_dense({call.input(1), call.input(2)});
  }

  void launch(const Call& call, const Launch& where) const {
    const Tensor x = call.input(0);
    const Tensor table = call.input(2);
    const auto head_size = static_cast<int>(call.attributes().integer("head_size"));
    const Rotation by{call.input(1).data<int32_t>(),
                      table.data<float>(),
                      table.extent(0),
                      static_cast<int>(x.width() / head_size),
                      head_size,
                      static_cast<int>(table.width()),
                      call.attributes().boolean("inverse") ? -1.F : 1.F,
                      row_stride(x),
                      row_stride(call.output(0))};
    const int turned = (by.pairs + 7) / 8;
    const int copied = x.data<void>() == call.output(0).data<void>() ? 0 : (head_size - 2 * by.pairs + 7) / 8;
    Grid grid = row_grid(rows(x).bound);
    grid.blocks.y = blocks_for(int64_t{by.heads} * (turned + copied), warp_size);
    with_type(x.dtype(), [&]<class T>(T) {
      cuda::launch(
          call.attributes().boolean("interleaved") ? rotate_kernel<T, true> : rotate_kernel<T, false>, grid,
          where, x.data<T>(), call.output(0).data<T>(), rows(x), by, turned, copied);
    });
  }
};

}  // namespace m3d::cuda
