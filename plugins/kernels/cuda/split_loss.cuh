// The cross-entropy of logits that are sharded by vocabulary. A block takes a row at a time.
#pragma once

#include <limits>

#include "shared.cuh"

namespace m3d::cuda {

inline constexpr float minus_infinity = -std::numeric_limits<float>::infinity();
inline constexpr float lowest = std::numeric_limits<float>::lowest();

struct Logits {
  explicit Logits(const Call& call)
      : targets(call.input(1).data<int32_t>()),
        rows(cuda::rows(call.input(0))),
        classes(call.input(0).width()),
        first_class(call.attributes().integer("first_class")) {}

  Grid grid() const { return {blocks_for(rows.bound, 1), warps_for(divide_up(classes, 32), 512)}; }

  /// Shares a row's packs among the block: `body(first class, classes in the pack)`. A vocabulary is seldom a
  /// multiple of 8, so the first pack is shorter, to align the others.
  template <class Body>
  M3D_DEVICE_INLINE void for_each_pack(int64_t row, const Body& body) const {
    for (int64_t at = int64_t{threadIdx.x} * 8 - row * classes % 8; at < classes; at += blockDim.x * 8) {
      const int64_t first = at < 0 ? 0 : at;
      body(first, static_cast<int>((at + 8 < classes ? at + 8 : classes) - first));
    }
  }

  const int32_t* targets;
  Extent rows;
  int64_t classes, first_class;
};

template <class T>
__global__ void logit_statistics_kernel(const T* logits, Logits shape, float* statistics) {
  for (int64_t row = blockIdx.x; row < shape.rows.get(); row += gridDim.x) {
    const T* own = logits + row * shape.classes;
    float largest = lowest;
    float sum = 0;  // Of exp(logit - largest).
    shape.for_each_pack(row, [&](int64_t at, int count) {
      Floats<8> values = load<8>(own + at, count).floats();
      const float before = largest;
      M3D_UNROLL
      for (int i = 0; i < 8; ++i) {
        if (i >= count) values[i] = minus_infinity;
        largest = fmaxf(largest, values[i]);
      }
      sum *= __expf(before - largest);
      M3D_UNROLL
      for (int i = 0; i < 8; ++i) sum += __expf(values[i] - largest);
    });
    const float of_all = block_reduce(largest, Larger());
    sum = block_reduce(sum * __expf(largest - of_all));
    if (threadIdx.x != 0) continue;
    const int64_t target = shape.targets[row] - shape.first_class;
    statistics[2 * row] = of_all + logf(sum);
    statistics[2 * row + 1] =
        target >= 0 && target < shape.classes ? static_cast<float>(own[target]) : minus_infinity;
  }
}

struct LogitStatistics : OnFloats {
  static constexpr KernelInfo info = counted(M3D_OP_LOGIT_STATISTICS, 2, {"first_class"});

  void launch(const Call& call, const Launch& where) const {
    const Logits shape(call);
    with_type(call.input(0).dtype(), [&]<class T>(T) {
      cuda::launch(logit_statistics_kernel<T>, shape.grid(), where, call.input(0).data<T>(), shape,
                   call.output(0).data<float>());
    });
  }
};

/// `statistics` is [parts, step]. The log-sum-exp stays in two terms, so that large logits lose no digits.
template <class T>
__global__ void split_cross_entropy_kernel(const T* logits, Logits shape, const float* statistics,
                                           int64_t parts, int64_t step, const float* dlosses, float* losses,
                                           T* dlogits) {
  for (int64_t row = blockIdx.x; row < shape.rows.get(); row += gridDim.x) {
    const float* of_row = statistics + 2 * row;
    float largest = lowest;
    float at_target = minus_infinity;
    for (int64_t part = 0; part < parts; ++part) {
      largest = fmaxf(largest, of_row[part * step]);
      if (of_row[part * step + 1] != minus_infinity) at_target = of_row[part * step + 1];
    }
    float sum = 0;
    for (int64_t part = 0; part < parts; ++part) sum += expf(of_row[part * step] - largest);
    const float log_sum = logf(sum);
    const bool counts = at_target != minus_infinity;
    if (threadIdx.x == 0) losses[row] = counts ? largest - at_target + log_sum : 0.F;
    if (dlosses == nullptr) continue;

    const float dloss = dlosses[row];
    const int64_t target = shape.targets[row] - shape.first_class;
    shape.for_each_pack(row, [&](int64_t at, int count) {
      Floats<8> values = load<8>(logits + row * shape.classes + at, count).floats();
      M3D_UNROLL
      for (int i = 0; i < 8; ++i)
        values[i] =
            counts ? dloss * (__expf(values[i] - largest - log_sum) - (i == target - at ? 1.F : 0.F)) : 0.F;
      store(dlogits + row * shape.classes + at, count, values);
    });
  }
}

struct SplitCrossEntropy : OnFloats {
  static constexpr KernelInfo info = counted(M3D_OP_SPLIT_CROSS_ENTROPY, 4, {"first_class"});

  void launch(const Call& call, const Launch& where) const {
    const Logits shape(call);
    const Extent statistics = elements(call.input(2));
    with_type(call.input(0).dtype(), [&]<class T>(T) {
      cuda::launch(split_cross_entropy_kernel<T>, shape.grid(), where, call.input(0).data<T>(), shape,
                   call.input(2).data<float>(), call.input(2).extent(0), statistics.per_count,
                   call.input(3).data<float>(), call.output(0).data<float>(), call.output(1).data<T>());
    });
  }
};

}  // namespace m3d::cuda
