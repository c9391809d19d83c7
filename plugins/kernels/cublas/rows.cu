// Kernels that copy, add and sum the rows of matrices.
#include <m3d/cuda_kernel.hpp>

#include "rows.hpp"

namespace m3d::cublas {
namespace {

constexpr int warps = 8;
constexpr int block_columns = cuda::warp_size * 8;

/// A warp for each 256 columns of a row. `Bits` is an integer as wide as an element.
template <class Bits>
__global__ void copy_kernel(Layout layout, const Bits* from, Bits* to, int64_t to_stride, Live live) {
  const int64_t row = int64_t{blockIdx.x} * warps + threadIdx.x / cuda::warp_size;
  if (row >= layout.rows) return;
  const bool is_live = row < live.count();
  for (int64_t column = int64_t{blockIdx.y} * block_columns + threadIdx.x % cuda::warp_size * 8;
       column < layout.columns; column += int64_t{gridDim.y} * block_columns) {
    const int64_t left = layout.columns - column;
    cuda::store(to + row * to_stride + column, left,
                cuda::load<8>(from + row * layout.stride + column, is_live ? left : 0));
  }
}

template <class T>
__global__ void round_kernel(Layout layout, const float* from, const float* factors, const T* sum, T* to,
                             int64_t to_stride) {
  cuda::for_each_pack<8>(layout.rows * layout.stride, [&](int64_t at, int64_t) {
    const int64_t left = layout.columns - at % layout.stride;
    const int64_t place = at / layout.stride * to_stride + at % layout.stride;
    cuda::Floats<8> values = cuda::load<8>(from + at, left).floats();
    const float factor = factors != nullptr ? factors[at / layout.stride] : 1.F;
    M3D_UNROLL
    for (int i = 0; i < 8; ++i) values[i] *= factor;
    if (sum != nullptr) {
      const cuda::Floats<8> earlier = cuda::load<8>(sum + place, left).floats();
      M3D_UNROLL
      for (int i = 0; i < 8; ++i) values[i] += earlier[i];
    }
    cuda::store(to + place, left, values);
  });
}

/// Block (x, y) sums 256 columns of the y-th run of rows, into row y of `sums`.
template <class T>
__global__ void __launch_bounds__(warps* cuda::warp_size)
    sum_kernel(Layout layout, const T* from, float* sums, int64_t sums_stride, Live live, bool accumulate) {
  constexpr int in_flight = 4;
  __shared__ float of_warp[warps][block_columns];
  const int warp = threadIdx.x / cuda::warp_size;
  const int offset = threadIdx.x % cuda::warp_size * 8;
  const int64_t first_column = int64_t{blockIdx.x} * block_columns;
  const int64_t left = layout.columns - first_column - offset;
  const int64_t run = cuda::divide_up(layout.rows, gridDim.y);
  const int64_t end = std::min(std::min(run * (blockIdx.y + 1), layout.rows), live.count());

  cuda::Floats<8> sum{};
  for (int64_t row = run * blockIdx.y + warp; row < end && left > 0; row += warps * in_flight) {
    cuda::Pack<T, 8> packs[in_flight];
    M3D_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      const int64_t at = row + i * warps;
      packs[i] = cuda::load<8>(from + at * layout.stride + first_column + offset, at < end ? left : 0);
    }
    M3D_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      const cuda::Floats<8> values = packs[i].floats();
      M3D_UNROLL
      for (int c = 0; c < 8; ++c) sum[c] += values[c];
    }
  }
  M3D_UNROLL
  for (int c = 0; c < 8; ++c) of_warp[warp][offset + c] = sum[c];
  __syncthreads();

  static_assert(warps * cuda::warp_size == block_columns, "each thread finishes one column");
  if (first_column + threadIdx.x >= layout.columns) return;
  float total = 0;
  for (int other = 0; other < warps; ++other) total += of_warp[other][threadIdx.x];
  float& result = sums[blockIdx.y * sums_stride + first_column + threadIdx.x];
  result = accumulate ? result + total : total;
}

__global__ void terms_kernel(Layout layout, const float* from, float* total) {
  cuda::for_each_pack<4>(layout.columns, [&](int64_t at, int64_t left) {
    cuda::Floats<4> sum = cuda::load<4>(total + at, left).floats();
    for (int64_t row = 0; row < layout.rows; ++row) {
      const cuda::Floats<4> term = cuda::load<4>(from + row * layout.stride + at, 4).floats();
      M3D_UNROLL
      for (int i = 0; i < 4; ++i) sum[i] += term[i];
    }
    cuda::store(total + at, left, sum);
  });
}

void sum_runs(const Work& work, const Matrix& from, const Matrix& sums, const Live& live, bool accumulate) {
  if (work.launch() == nullptr) return;
  const cuda::Grid grid{{cuda::blocks_for(from.columns, block_columns), static_cast<unsigned>(sums.rows)},
                        warps * cuda::warp_size};
  cuda::with_type(from.dtype, [&]<class T>(T) {
    cuda::launch(sum_kernel<T>, grid, *work.launch(), static_cast<const Layout&>(from), from.data<const T>(),
                 sums.data<float>(), sums.stride, live, accumulate);
  });
}

void sum_all(Work work, const Matrix& from, const Matrix& total, const Live& live, bool accumulate) {
  // Enough runs to fill a large GPU with blocks, if each then has 128 rows.
  const int64_t runs = std::min(1024 / cuda::divide_up(from.columns, block_columns), from.rows / 128);
  if (runs <= 1) return sum_runs(work, from, total, live, accumulate);
  const Matrix sums = work.scratch(M3D_FP32, runs, from.columns);
  sum_runs(work, from, sums, live, false);
  sum_runs(work, sums, total, {{runs, 1, nullptr}}, accumulate);
}

}  // namespace

void copy_rows(const Work& work, const Matrix& from, const Matrix& to, const Live& live) {
  if (work.launch() == nullptr) return;
  const cuda::Grid grid{
      {cuda::blocks_for(from.rows, warps), cuda::blocks_for(from.columns, block_columns, 16)},
      warps * cuda::warp_size};
  const auto copy = [&]<class Bits>(Bits) {
    cuda::launch(copy_kernel<Bits>, grid, *work.launch(), static_cast<const Layout&>(from),
                 from.data<const Bits>(), to.data<Bits>(), to.stride, live);
  };
  from.dtype == M3D_FP32 ? copy(uint32_t()) : copy(uint16_t());
}

void round_rows(const Work& work, const Matrix& from, const std::optional<Matrix>& factors,
                const std::optional<Matrix>& sum, const Matrix& to) {
  if (work.launch() == nullptr) return;
  cuda::with_type(to.dtype, [&]<class T>(T) {
    cuda::launch(round_kernel<T>, cuda::pack_grid<8>(from.rows * from.stride), *work.launch(),
                 static_cast<const Layout&>(from), from.data<const float>(),
                 factors ? factors->data<const float>() : nullptr, sum ? sum->data<const T>() : nullptr,
                 to.data<T>(), to.stride);
  });
}

void add_rows(const Work& work, const Matrix& from, const Matrix& total, const Live& live) {
  sum_all(work, from, total, live, true);
}

void add_terms(const Work& work, const Matrix& from, const Matrix& total) {
  if (work.launch() == nullptr) return;
  cuda::launch(terms_kernel, cuda::pack_grid<4>(from.columns), *work.launch(),
               static_cast<const Layout&>(from), from.data<const float>(), total.data<float>());
}

void sum_rows(const Work& work, const Matrix& from, const Matrix& total) {
  sum_all(work, from, total, {{from.rows, 1, nullptr}}, false);
}

}  // namespace m3d::cublas
