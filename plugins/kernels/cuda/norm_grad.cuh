// The gradient of a norm. With z = (x - mean) * scale and dz = dy * gain, dx = scale * (dz - mean(dz) - z *
// mean(dz * z)).
//
// A block takes a few rows at a time, so that their loads overlap, and they share two barriers.
#pragma once

#include "norm.cuh"

namespace m3d::cuda {

inline constexpr int norm_grad_threads = 512;
template <class T>
inline constexpr int norm_grad_rows = 8 / sizeof(T);

template <class T>
struct NormGradTensors {
  const T *dy, *x, *gain, *sum;
  const float* statistics;
  T *dx, *dropped;
  int n;
  RowDropout dropout;
};

/// A thread's 8 columns of those rows. What lies past the last row or column is 0.
template <class T>
struct NormGradPacks {
  static constexpr int rows = norm_grad_rows<T>;

  M3D_DEVICE_INLINE NormGradPacks(const NormGradTensors<T>& on, int64_t first, int live, int at) {
    M3D_UNROLL
    for (int r = 0; r < rows; ++r) {
      const int left = r < live ? on.n - at : 0;
      dy[r] = load<8>(on.dy + (first + r) * on.n + at, left);
      x[r] = load<8>(on.x + (first + r) * on.n + at, left);
      sum[r] = load<8>(on.sum + (first + r) * on.n + at, on.sum != nullptr ? left : 0);
    }
    gain = load<8>(on.gain + at, on.n - at);
  }

  Pack<T, 8> dy[rows], x[rows], sum[rows], gain;
};

/// Sums each of the values over the block.
template <int N>
M3D_DEVICE_INLINE void block_sum_each(float (&values)[N]) {
  __shared__ __align__(16) float of_warp[norm_grad_threads / warp_size][N];
  M3D_UNROLL
  for (int i = 0; i < N; ++i) values[i] = warp_reduce(values[i]);
  __syncthreads();  // An earlier call may still be reading.
  M3D_UNROLL
  for (int i = 0; i < N; ++i) {
    if (threadIdx.x % warp_size == 0) of_warp[threadIdx.x / warp_size][i] = values[i];
    values[i] = 0;
  }
  __syncthreads();
  for (unsigned warp = 0; warp < blockDim.x / warp_size; ++warp) {
    M3D_UNROLL
    for (int i = 0; i < N; ++i) values[i] += of_warp[warp][i];
  }
}

M3D_DEVICE_INLINE void add_to(float* totals, const Floats<8>& terms) {
  M3D_UNROLL
  for (int i = 0; i < 8; i += 4) {
    float4& total = *reinterpret_cast<float4*>(totals + i);
    const float4 was = total;
    total = {was.x + terms[i], was.y + terms[i + 1], was.z + terms[i + 2], was.w + terms[i + 3]};
  }
}

/// `totals` has the sums of dy * z, and then of dy. A `Wide` row has more than a pack for each thread, so the
/// second pass loads it again, from the cache.
template <bool Drops, bool Wide, class T>
M3D_DEVICE_INLINE void norm_grad_of_rows(const NormGradTensors<T>& on, int64_t first, int live, bool center,
                                         float* totals, int padded) {
  constexpr int rows = norm_grad_rows<T>;
  const int start = static_cast<int>(threadIdx.x) * 8;
  NormGradPacks<T> packs(on, first, live, start);
  float scales[rows];
  float shifts[rows];
  M3D_UNROLL
  for (int r = 0; r < rows; ++r) {
    shifts[r] = r < live ? on.statistics[2 * (first + r)] : 0.F;
    scales[r] = r < live ? on.statistics[2 * (first + r) + 1] : 0.F;
  }
  const auto each_pack = [&](const auto& body) {
    if (!Wide && start < on.n) body(start);
    for (int at = start; Wide && at < on.n; at += norm_grad_threads * 8) {
      packs = NormGradPacks<T>(on, first, live, at);
      body(at);
    }
  };
  const auto z = [&](int r, int i) {
    return (static_cast<float>(packs.x[r].get(i)) - shifts[r]) * scales[r];
  };
  const auto dz = [&](int r, int i) {
    return static_cast<float>(packs.dy[r].get(i)) * static_cast<float>(packs.gain.get(i));
  };

  float sums[2 * rows] = {};  // Of dz and of dz * z, for each row.
  each_pack([&](int /*at*/) {
    M3D_UNROLL
    for (int i = 0; i < rows * 8; ++i) {
      sums[i / 8 * 2] += dz(i / 8, i % 8);
      sums[i / 8 * 2 + 1] += dz(i / 8, i % 8) * z(i / 8, i % 8);
    }
  });
  block_sum_each(sums);
  const float inverse = 1 / static_cast<float>(on.n);
  each_pack([&](int at) {
    Floats<8> dgain{};
    Floats<8> dbias{};
    M3D_UNROLL
    for (int r = 0; r < rows; ++r) {
      if (r >= live) continue;
      const float mean_dz = center ? sums[2 * r] * inverse : 0.F;
      Floats<8> dx = packs.sum[r].floats();
      M3D_UNROLL
      for (int i = 0; i < 8; ++i) {
        dx[i] += scales[r] * (dz(r, i) - mean_dz - z(r, i) * (sums[2 * r + 1] * inverse));
        dgain[i] += static_cast<float>(packs.dy[r].get(i)) * z(r, i);
        dbias[i] += static_cast<float>(packs.dy[r].get(i));
      }
      const int64_t place = (first + r) * on.n + at;
      store(on.dx + place, on.n - at, dx);
      if constexpr (Drops)
        store(on.dropped + place, on.n - at, on.dropout.template apply<T>(dx, nullptr, first + r, at, on.n));
    }
    add_to(totals + at, dgain);
    add_to(totals + padded + at, dbias);
  });
}

/// Each block sums the weights' gradients over its rows: in shared memory if they fit, else in its part of
/// `partials`.
template <class T, bool Drops, bool Wide>
__global__ void __launch_bounds__(norm_grad_threads)
    norm_grad_kernel(NormGradTensors<T> on, Extent rows, bool center, float* partials, int padded,
                     bool fits) {
  M3D_DYNAMIC_SHARED(float, shared);
  float* own = partials + int64_t{blockIdx.x} * 2 * padded;
  float* totals = fits ? shared : own;
  for (int i = static_cast<int>(threadIdx.x); i < 2 * padded; i += static_cast<int>(blockDim.x))
    totals[i] = 0;
  __syncthreads();
  constexpr int64_t step = norm_grad_rows<T>;
  for (int64_t first = blockIdx.x * step, count = rows.get(); first < count; first += gridDim.x * step)
    norm_grad_of_rows<Drops, Wide>(on, first, static_cast<int>(count - first < step ? count - first : step),
                                   center, totals, padded);
  __syncthreads();  // Other threads summed the columns that this one copies.
  for (int i = static_cast<int>(threadIdx.x); fits && i < 2 * padded; i += static_cast<int>(blockDim.x))
    own[i] = shared[i];
}

class NormGrad {
 public:
  static constexpr KernelInfo info = counted(M3D_OP_NORM_GRAD, 7, {"center"});

  static void supports(const Call& call) { Norm::supports(call); }

  /// As many blocks as an H100's 132 multiprocessors have registers for, with at least 8 rows for each.
  explicit NormGrad(const Call& call)
      : n_(static_cast<int>(call.input(2).width())),
        padded_(static_cast<int>(divide_up(n_, 8)) * 8),
        threads_(warps_for(padded_ / 8, norm_grad_threads)),
        blocks_(blocks_for(rows(call.input(0)).bound, 8, 132 * (norm_grad_threads / threads_))) {}
  std::size_t workspace() const { return blocks_ * block_bytes(); }

  void launch(const Call& call, const Launch& where) const {
    const bool fits = block_bytes() <= 47 << 10;
    float* partials = where.workspace<float>();
    with_type(call.input(0).dtype(), [&]<class T>(T) {
      const NormGradTensors<T> on{call.input(0).data<T>(),        call.input(1).data<T>(),
                                  call.input(2).data<T>(),        call.input(4).data<T>(),
                                  call.input(3).data<float>(),    call.output(0).data<T>(),
                                  call.output(1).data<T>(),       n_,
                                  RowDropout(call, call.input(7))};
      const auto kernel =
          n_ > norm_grad_threads * 8
              ? (call.output(1) ? norm_grad_kernel<T, true, true> : norm_grad_kernel<T, false, true>)
              : (call.output(1) ? norm_grad_kernel<T, true, false> : norm_grad_kernel<T, false, false>);
      cuda::launch(kernel, {blocks_, threads_, fits ? block_bytes() : 0}, where, on, rows(call.input(0)),
                   call.attributes().boolean("center"), partials, padded_, fits);
    });
    add_partials(where, partials, blocks_, 2 * padded_, call.input(5));
    add_partials(where, partials + padded_, blocks_, 2 * padded_, call.input(6));
  }

 private:
  std::size_t block_bytes() const { return 2 * sizeof(float) * padded_; }

  int n_, padded_;
  unsigned threads_, blocks_;
};

struct NormGradDropout : NormGrad {
  static constexpr KernelInfo info =
      counted(M3D_OP_NORM_GRAD_DROPOUT, 8, {"center", "probability", "key", "first_row"});
  using NormGrad::NormGrad;
};

}  // namespace m3d::cuda
