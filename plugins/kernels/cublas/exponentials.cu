// The kernels around the loss's product that exponentials.hpp describes.
#include <m3d/cuda_kernel.hpp>

#include "exponentials.hpp"
#include "hopper/products.hpp"
#include "linear.hpp"

namespace m3d::cublas {
namespace {

using cuda::Bf16;
using cuda::warp_size;

constexpr int warps = 8;

M3D_DEVICE_INLINE Bf16* row_of(const Matrix& matrix, int64_t row) {
  return reinterpret_cast<Bf16*>(matrix.address) + row * matrix.stride;
}

/// A warp for each row. One without a target gets an infinite reference, and so exponentials of 0.
__global__ void __launch_bounds__(warps* warp_size)
    reference_kernel(Matrix x, Matrix w, const int32_t* targets, hopper::Exponentials rows) {
  if (cuda::grid_thread() == 0) *rows.overflowed = 0;
  const int64_t row = cuda::grid_thread() / warp_size;
  if (row >= x.rows) return;
  const int64_t target = targets[row];
  const bool has_target = target >= 0 && target < w.rows;
  float logit = 0;
  for (int64_t at = threadIdx.x % warp_size * 8; has_target && at < x.columns; at += warp_size * 8) {
    const cuda::Floats<8> a = cuda::load<8>(row_of(x, row) + at, 8).floats();
    const cuda::Floats<8> b = cuda::load<8>(row_of(w, target) + at, 8).floats();
    M3D_UNROLL
    for (int i = 0; i < 8; ++i) logit += a[i] * b[i];
  }
  logit = cuda::warp_reduce(logit);
  if (threadIdx.x % warp_size != 0) return;
  rows.references[row] = has_target ? logit : INFINITY;
  rows.excesses[row] = 0;
}

/// A block for 32 rows. It writes their losses and factors, and scaled = factor * x.
__global__ void __launch_bounds__(warps* warp_size)
    finish_kernel(Matrix e, Matrix x, Matrix scaled, PerRow per_row, hopper::Exponentials rows,
                  float* factors) {
  __shared__ float of_warp[warps][warp_size];
  const int lane = static_cast<int>(threadIdx.x % warp_size);
  const int warp = static_cast<int>(threadIdx.x / warp_size);
  const int64_t first = int64_t{blockIdx.x} * warp_size;
  const int64_t row = first + lane;
  float sum = 0;
  for (int64_t tile = warp; row < e.rows && tile < hopper::tiles_of(e.columns); tile += warps)
    sum += rows.sums[tile * e.rows + row];
  of_warp[warp][lane] = sum;
  __syncthreads();
  if (warp == 0 && row < e.rows) {
    for (int other = 1; other < warps; ++other) sum += of_warp[other][lane];
    const int64_t target = per_row.targets[row];
    const bool has_target = target >= 0 && target < e.columns;
    per_row.losses[row] = has_target ? logf(sum) + rows.excesses[row] : 0;
    if (has_target) row_of(e, row)[target] = static_cast<Bf16>(expf(-rows.excesses[row]) - sum);
    factors[row] = of_warp[0][lane] = has_target ? per_row.dlosses[row] / sum : 0;
  }
  __syncthreads();
  for (int i = warp; i < warp_size && first + i < e.rows; i += warps) {
    for (int64_t at = lane * 8; at < x.columns; at += warp_size * 8) {
      cuda::Floats<8> values = cuda::load<8>(row_of(x, first + i) + at, 8).floats();
      M3D_UNROLL
      for (int c = 0; c < 8; ++c) values[c] *= of_warp[0][i];
      cuda::store(row_of(scaled, first + i) + at, 8, values);
    }
  }
}

}  // namespace

bool can_take_exponentials(const Provider& provider, const Matrix& x) {
  return provider.uses_hopper && x.dtype == M3D_BF16 && x.columns % granule == 0;
}

void differentiate_by_exponentials(Work work, const Matrix& x, const Matrix& w, const PerRow& per_row,
                                   const Matrix& scratch, const Matrix& dx, const std::optional<Matrix>& dw) {
  const auto floats = [&](int64_t count) { return work.scratch(M3D_FP32, 1, count); };
  const Matrix factors = floats(x.rows);
  const Matrix scaled = work.scratch(x.dtype, x.rows, x.columns);
  const hopper::Exponentials rows{floats(x.rows).data<float>(), floats(x.rows).data<float>(),
                                  floats(hopper::tiles_of(w.rows) * x.rows).data<float>(),
                                  floats(1).data<int>()};
  if (const Launch* launch = work.launch()) {
    cuda::launch(reference_kernel, {cuda::blocks_for(x.rows, warps), warps * warp_size}, *launch, x, w,
                 per_row.targets, rows);
    for (const bool again : {false, true})
      hopper::multiply({scratch, x, w.transpose()}, rows, again, cuda::native(launch->stream()));
    cuda::launch(finish_kernel, {cuda::blocks_for(x.rows, warp_size), warps * warp_size}, *launch, scratch, x,
                 scaled, per_row, rows, factors.data<float>());
  }
  project_back(work, scratch, w, std::nullopt, dx, factors);
  if (dw) add_weight_gradient(work, scratch, scaled, *dw, std::nullopt);
}

}  // namespace m3d::cublas
