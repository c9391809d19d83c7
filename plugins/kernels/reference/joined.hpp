// Linear layers that read one input, each in turn.
#pragma once

#include <m3d/fused_ops.h>

#include "linear.hpp"

namespace m3d::reference {

constexpr KernelInfo joined_info(const char* op) {
  return {.op = op, .inputs = 3 * M3D_MOST_PARTS + 1, .attributes = {"parts"}, .flags = M3D_KERNEL_STRIDED};
}

template <class T>
struct LinearJoined : Linear<T> {
  static constexpr KernelInfo info = joined_info(M3D_OP_LINEAR_JOINED);
};

template <class T>
struct LinearJoinedInputGrad : LinearInputGrad<T> {
  static constexpr KernelInfo info = joined_info(M3D_OP_LINEAR_JOINED_INPUT_GRAD);
};

template <class T>
struct LinearJoinedWeightGrad : LinearWeightGrad<T> {
  static constexpr KernelInfo info = joined_info(M3D_OP_LINEAR_JOINED_WEIGHT_GRAD);
};

template <class T>
T* row_of(Tensor tensor, int64_t row) {
  return tensor.data<T>() + row * row_stride(tensor);
}

template <class T>
struct LinearSwiglu : Typed<T> {
  static constexpr KernelInfo info{M3D_OP_LINEAR_SWIGLU, 3, {"keep"}, M3D_KERNEL_STRIDED};

  void launch(const Call& call, const Launch& launch) const {
    const Tensor x = call.input(0);
    launch.threads().parallel_for(x.rows(), [&](int64_t row, int /*worker*/) {
      for (int64_t o = 0; o < call.output(0).width(); ++o) {
        const double gate = dot(x.width(), row_of<T>(x, row), row_of<T>(call.input(1), o));
        const double up = dot(x.width(), row_of<T>(x, row), row_of<T>(call.input(2), o));
        row_of<T>(call.output(0), row)[o] = static_cast<T>(gate / (1 + std::exp(-gate)) * up);
        if (!call.output(1)) continue;
        row_of<T>(call.output(1), row)[o] = static_cast<T>(gate);
        row_of<T>(call.output(2), row)[o] = static_cast<T>(up);
      }
    });
  }
};

template <class T>
struct LinearSwigluGrad : Typed<T> {
  static constexpr KernelInfo info{M3D_OP_LINEAR_SWIGLU_GRAD, 4, {}, M3D_KERNEL_STRIDED};

  void launch(const Call& call, const Launch& launch) const {
    const Tensor w = call.input(1);
    launch.threads().parallel_for(call.input(0).rows(), [&](int64_t row, int /*worker*/) {
      for (int64_t i = 0; i < w.width(); ++i) {
        const double dy = dot(w.rows(), row_of<T>(call.input(0), row), w.data<T>() + i, 1, row_stride(w));
        const double gate = row_of<T>(call.input(2), row)[i];
        const double up = row_of<T>(call.input(3), row)[i];
        const double sigmoid = 1 / (1 + std::exp(-gate));
        row_of<T>(call.output(0), row)[i] = static_cast<T>(dy * up * sigmoid * (1 + gate * (1 - sigmoid)));
        row_of<T>(call.output(1), row)[i] = static_cast<T>(dy * gate * sigmoid);
      }
    });
  }
};

}  // namespace m3d::reference
