// The cross-entropy of logits that are sharded by vocabulary.
#pragma once

#include <cmath>
#include <limits>

#include "typed.hpp"

namespace m3d::reference {

inline constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// The log-sum-exp of x[i * step].
template <class T>
double log_sum_exp(int64_t count, const T* x, int64_t step) {
  double largest = std::numeric_limits<double>::lowest();
  for (int64_t i = 0; i < count; ++i) largest = std::max<double>(largest, x[i * step]);
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += std::exp(x[i * step] - largest);
  return largest + std::log(sum);
}

template <class T>
struct LogitStatistics : Typed<T> {
  static constexpr KernelInfo info{
      .op = M3D_OP_LOGIT_STATISTICS, .inputs = 2, .attributes = {"first_class"}, .flags = M3D_KERNEL_COUNTED};

  void launch(const Call& call, const Launch& launch) const {
    const int64_t first_class = call.attributes().integer("first_class");
    const int64_t classes = call.input(0).width();
    launch.threads().parallel_for(call.input(0).rows(), [&](int64_t row, int /*worker*/) {
      const T* logits = call.input(0).data<T>() + row * classes;
      const int64_t target = call.input(1).data<int32_t>()[row] - first_class;
      T* statistics = call.output(0).data<T>() + 2 * row;
      statistics[0] = static_cast<T>(log_sum_exp(classes, logits, 1));
      statistics[1] = static_cast<T>(target >= 0 && target < classes ? logits[target] : minus_infinity);
    });
  }
};

template <class T>
struct SplitCrossEntropy : Typed<T> {
  static constexpr KernelInfo info{.op = M3D_OP_SPLIT_CROSS_ENTROPY,
                                   .inputs = 4,
                                   .attributes = {"first_class"},
                                   .flags = M3D_KERNEL_COUNTED};

  void launch(const Call& call, const Launch& launch) const {
    const int64_t first_class = call.attributes().integer("first_class");
    const int64_t classes = call.input(0).width();
    const int64_t parts = call.input(2).extent(0);
    const int64_t step = call.input(2).elements() / parts;
    launch.threads().parallel_for(call.input(0).rows(), [&](int64_t row, int /*worker*/) {
      const T* statistics = call.input(2).data<T>() + 2 * row;
      const double lse = log_sum_exp(parts, statistics, step);
      double at_target = minus_infinity;
      for (int64_t part = 0; part < parts; ++part) {
        if (statistics[part * step + 1] != minus_infinity) at_target = statistics[part * step + 1];
      }
      const bool counts = at_target != minus_infinity;
      call.output(0).data<T>()[row] = counts ? static_cast<T>(lse - at_target) : 0;
      if (!call.input(3)) return;

      const T* logits = call.input(0).data<T>() + row * classes;
      const int64_t target = call.input(1).data<int32_t>()[row] - first_class;
      const double dloss = call.input(3).data<T>()[row];
      T* dlogits = call.output(1).data<T>() + row * classes;
      for (int64_t v = 0; v < classes; ++v) {
        dlogits[v] = counts ? static_cast<T>(dloss * (std::exp(logits[v] - lse) - (v == target ? 1 : 0))) : 0;
      }
    });
  }
};

}  // namespace m3d::reference
