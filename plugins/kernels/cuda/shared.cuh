// What this provider's kernels share.
#pragma once

#include <m3d/fused_ops.h>

#include <algorithm>
#include <m3d/cuda_kernel.hpp>

namespace m3d::cuda {

/// Describes a kernel that takes run-time counts.
constexpr KernelInfo counted(const char* op, uint32_t inputs,
                             decltype(KernelInfo::attributes) attributes = {}) {
  return {op, inputs, attributes, M3D_KERNEL_COUNTED};
}

/// The base of a kernel whose first input is fp32, bf16 or fp16.
struct OnFloats {
  static void supports(const Call& call) { require_float(call.input(0)); }
};

/// The same, with fp64, which a step's scalars have.
struct OnAnyFloats {
  static void require(Tensor tensor) {
    if (tensor.dtype() != M3D_FP64) require_float(tensor);
  }
  static void supports(const Call& call) { require(call.input(0)); }
};

template <class Body>
void with_any_type(m3d_dtype dtype, const Body& body) {
  dtype == M3D_FP64 ? body(double()) : with_type(dtype, body);
}

/// The type in which T's arithmetic is done.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

/// The fewest whole warps with this many threads, up to `most` threads.
constexpr unsigned warps_for(int64_t threads, int64_t most) {
  return std::max(1U, blocks_for(threads, warp_size, most / warp_size)) * warp_size;
}

/// A grid for `for_each_row`.
inline Grid row_grid(int64_t rows) { return {blocks_for(rows, 4), 4 * warp_size}; }

/// Gives each warp a row: `body(row, lane)`.
template <class Body>
M3D_DEVICE_INLINE void for_each_row(int64_t rows, const Body& body) {
  for (int64_t row = grid_thread() / warp_size; row < rows; row += grid_threads() / warp_size)
    body(row, static_cast<int>(threadIdx.x % warp_size));
}

inline constexpr int partial_lanes = 16;

/// total[column] += the sum of partials[part * stride + column], in a fixed order. Atomic additions would
/// be simpler, but their order, and so the result, would change from run to run.
static __global__ void add_partials_kernel(const float* partials, int parts, int64_t stride, int64_t columns,
                                           float* total) {
  __shared__ float sums[partial_lanes][warp_size];
  const int64_t column = int64_t{blockIdx.x} * warp_size + threadIdx.x;
  float sum = 0;
  for (int part = static_cast<int>(threadIdx.y); column < columns && part < parts; part += partial_lanes)
    sum += partials[part * stride + column];
  sums[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y != 0 || column >= columns) return;
  for (int lane = 1; lane < partial_lanes; ++lane) sum += sums[lane][threadIdx.x];
  total[column] += sum;
}

/// Does nothing if `total` was left out.
inline void add_partials(const Launch& where, const float* partials, unsigned parts, int64_t stride,
                         Tensor total) {
  if (!total) return;
  launch(add_partials_kernel, {blocks_for(total.width(), warp_size), {warp_size, partial_lanes}}, where,
         partials, static_cast<int>(parts), stride, total.width(), total.data<float>());
}

}  // namespace m3d::cuda
