// The CPU's kernels that move rows between tokens and experts.
#pragma once

#include "loops.hpp"

namespace m3d::moe {

/// The operands of `dispatch` and `combine`.
template <class T>
struct Moving {
  const T* from;
  const int32_t* places;
  const T* gates;
  T* to;
  int64_t top_k, width;

  explicit Moving(const Call& call)
      : from(call.input(0).data<T>()),
        places(call.input(1).data<int32_t>()),
        gates(call.input(2).data<T>()),
        to(call.output(0).data<T>()),
        top_k(call.input(1).width()),
        width(call.input(0).width()) {}

  M3D_FORMULA T gate(int64_t choice) const { return gates != nullptr ? gates[choice] : T(1); }
};

template <class T>
struct DispatchKernel : RowKernel<T> {
  using RowKernel<T>::RowKernel;
  static constexpr KernelInfo info{op::dispatch, 3};

  struct Body {
    Moving<T> move;

    M3D_FORMULA void operator()(int64_t token, int64_t first, int64_t end) const {
      const T* x = move.from + token * move.width;
      for (int64_t choice = token * move.top_k; choice < (token + 1) * move.top_k; ++choice) {
        T* row = move.to + move.places[choice] * move.width;
        const T gate = move.gate(choice);
        M3D_INDEPENDENT
        for (int64_t i = first; i < end; ++i) row[i] = gate * x[i];
      }
    }
  };

  void launch(const Call& call, const Launch& launch) const {
    this->for_runs(launch, call.input(1).rows(), call.input(0).width(), Body{Moving<T>(call)});
  }
};

template <class T>
struct CombineKernel : RowKernel<T> {
  using RowKernel<T>::RowKernel;
  static constexpr KernelInfo info{op::combine, 3};

  struct Body {
    Moving<T> move;

    M3D_FORMULA void operator()(int64_t token, int64_t first, int64_t end) const {
      T* y = move.to + token * move.width;
      for (int64_t i = first; i < end; ++i) y[i] = 0;
      for (int64_t choice = token * move.top_k; choice < (token + 1) * move.top_k; ++choice) {
        const T* row = move.from + move.places[choice] * move.width;
        const T gate = move.gate(choice);
        M3D_INDEPENDENT
        for (int64_t i = first; i < end; ++i) y[i] += gate * row[i];
      }
    }
  };

  void launch(const Call& call, const Launch& launch) const {
    this->for_runs(launch, call.input(1).rows(), call.input(0).width(), Body{Moving<T>(call)});
  }
};

template <class T>
struct GatesGradKernel : RowKernel<T> {
  using RowKernel<T>::RowKernel;
  static constexpr KernelInfo info{op::gates_grad, 3};

  struct Body {
    const T* rows;
    const int32_t* places;
    const T* all_dy;
    T* dgates;
    int64_t top_k, width;

    M3D_FORMULA void operator()(int64_t choice) const {
      constexpr int lanes = 8;  // Sums of their own, so that the loop vectorises in a fixed order.
      const T* row = rows + places[choice] * width;
      const T* dy = all_dy + choice / top_k * width;
      std::array<T, lanes> sums{};
      int64_t i = 0;
      for (; i + lanes <= width; i += lanes) {
        M3D_INDEPENDENT
        for (int lane = 0; lane < lanes; ++lane) sums[lane] += dy[i + lane] * row[i + lane];
      }
      T total = 0;
      for (; i < width; ++i) total += dy[i] * row[i];
      for (const T sum : sums) total += sum;
      dgates[choice] = total;
    }
  };

  void launch(const Call& call, const Launch& launch) const {
    const Tensor rows = call.input(0);
    const Tensor places = call.input(1);
    this->for_rows(launch, places.elements(), rows.width(),
                   Body{rows.data<T>(), places.data<int32_t>(), call.input(2).data<T>(),
                        call.output(0).data<T>(), places.width(), rows.width()});
  }
};

}  // namespace m3d::moe
