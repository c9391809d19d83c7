// Layer norm and RMS norm. A block takes a row at a time, and each tensor crosses the memory bus once.
#pragma once

#include "row_dropout.cuh"

namespace m3d::cuda {

inline constexpr int norm_packs = 4;  ///< Of 8 elements, which a thread keeps in registers.
inline constexpr int norm_threads = 768;

/// Where this thread's pack starts in the row.
M3D_DEVICE_INLINE int norm_column(int pack) { return static_cast<int>(pack * blockDim.x + threadIdx.x) * 8; }

/// Rounds a total once, so that the norm sees what its gradient will read.
template <class T>
M3D_DEVICE_INLINE void keep_and_store(Pack<T, 8>& kept, const Floats<8>& total, T* to, int64_t left) {
  M3D_UNROLL
  for (int i = 0; i < 8; ++i) kept.set(i, static_cast<T>(total[i]));
  store(to, left, kept);
}

/// The op `norm`, on a row that a block has in its registers.
template <class T>
struct RowNorm {
  RowNorm(const Call& call, Tensor x, Tensor gains, Tensor biases, Tensor result, Tensor row_statistics)
      : gain(gains.data<T>()),
        bias(biases.data<T>()),
        y(result.data<T>()),
        statistics(row_statistics.data<float>()),
        n(static_cast<int>(x.width())),
        eps(static_cast<float>(call.attributes().number("eps"))),
        center(call.attributes().boolean("center")) {}

  /// `kept` has zeros past the end of the row. Every thread of the block must call it.
  M3D_DEVICE_INLINE void apply(const Pack<T, 8> (&kept)[norm_packs], int64_t row) const {
    float sum = 0;
    M3D_UNROLL
    for (int i = 0; i < norm_packs * 8; ++i) sum += static_cast<float>(kept[i / 8].get(i % 8));
    const float mean = center ? block_reduce(sum) / static_cast<float>(n) : 0.F;
    float squares = 0;
    M3D_UNROLL
    for (int i = 0; i < norm_packs * 8; ++i) {
      const float offset = static_cast<float>(kept[i / 8].get(i % 8)) - mean;
      if (norm_column(i / 8) + i % 8 < n) squares += offset * offset;
    }
    const float scale = rsqrtf(block_reduce(squares) / static_cast<float>(n) + eps);
    if (threadIdx.x == 0) {
      statistics[2 * row] = mean;
      statistics[2 * row + 1] = scale;
    }
    M3D_UNROLL
    for (int pack = 0; pack < norm_packs; ++pack) {
      const int at = norm_column(pack);
      if (at >= n) continue;
      const Pack<T, 8> gains = load<8>(gain + at, n - at);
      const Floats<8> biases = bias != nullptr ? load<8>(bias + at, n - at).floats() : Floats<8>();
      Floats<8> values = kept[pack].floats();
      M3D_UNROLL
      for (int i = 0; i < 8; ++i)
        values[i] = (values[i] - mean) * scale * static_cast<float>(gains.get(i)) + biases[i];
      store(y + row * n + at, n - at, values);
    }
  }

  const T *gain, *bias;
  T* y;
  float* statistics;
  int n;
  float eps;
  bool center;
};

/// What `add_norm` does first: total = dropout(x) + sum.
template <class T>
struct NormPrologue {
  RowDropout dropout;
  const T* sum;
  T* total;
};

template <class T, bool Fused>
__global__ void __launch_bounds__(norm_threads)
    norm_kernel(const T* x, Extent rows, NormPrologue<T> first, RowNorm<T> norm) {
  const int64_t row = blockIdx.x;
  if (row >= rows.get()) return;
  const int n = norm.n;
  Pack<T, 8> kept[norm_packs] = {};
  M3D_UNROLL
  for (int pack = 0; pack < norm_packs; ++pack) {
    const int at = norm_column(pack);
    if (at < n) kept[pack] = load<8>(x + row * n + at, n - at);
  }
  M3D_UNROLL
  for (int pack = 0; pack < norm_packs; ++pack) {
    const int at = norm_column(pack);
    if (!Fused || at >= n) continue;
    const Floats<8> total = first.dropout.apply(kept[pack].floats(), first.sum, row, at, n);
    keep_and_store(kept[pack], total, first.total + row * n + at, n - at);
  }
  norm.apply(kept, row);
}

struct Norm {
  static constexpr KernelInfo info = counted(M3D_OP_NORM, 3, {"eps", "center"});
  static constexpr int widest = norm_threads * norm_packs * 8;

  static void require_fit(Tensor x) {
    require_float(x);
    if (x.width() > widest) throw declined("it takes rows of at most ", +widest, " elements");
    if (rows(x).bound > 1 << 30) throw declined("it takes at most 2^30 rows");
  }
  static void supports(const Call& call) { require_fit(call.input(0)); }

  static Grid grid(Tensor x) {
    return {blocks_for(rows(x).bound, 1), warps_for(divide_up(x.width(), norm_packs * 8), norm_threads)};
  }

  void launch(const Call& call, const Launch& where) const {
    const Tensor x = call.input(0);
    with_type(x.dtype(), [&]<class T>(T) {
      const NormPrologue<T> first{RowDropout(call, call.input(3)), call.input(4).data<T>(),
                                  call.output(2).data<T>()};
      const RowNorm<T> norm(call, x, call.input(1), call.input(2), call.output(0), call.output(1));
      cuda::launch(call.output(2) ? norm_kernel<T, true> : norm_kernel<T, false>, grid(x), where, x.data<T>(),
                   rows(x), first, norm);
    });
  }
};

struct AddNorm : Norm {
  static constexpr KernelInfo info =
      counted(M3D_OP_ADD_NORM, 5, {"eps", "center", "probability", "key", "first_row"});
};

}  // namespace m3d::cuda
