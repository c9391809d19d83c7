// Linear layers that read one input, each in turn.
#pragma once

#include <m3d/fused_ops.h>
#include <m3d/joined_ops.h>

#include <cmath>
#include <m3d/strides.hpp>

#include "typed.hpp"

namespace m3d::reference {

template <class T>
struct Joined : Typed<T> {
  static constexpr KernelInfo described(const char* op) {
    return {.op = op, .inputs = 3 * M3D_MOST_PARTS + 1, .attributes = {"parts"}, .flags = M3D_KERNEL_STRIDED};
  }
  static uint32_t parts_of(const Call& call) {
    return static_cast<uint32_t>(call.attributes().integer("parts"));
  }
  static T* row_of(Tensor tensor, int64_t row) { return tensor.data<T>() + row * row_stride(tensor); }
};

template <class T>
struct LinearJoined : Joined<T> {
  static constexpr KernelInfo info = Joined<T>::described(M3D_OP_LINEAR_JOINED);

  void launch(const Call& call, const Launch& launch) const {
    const uint32_t parts = this->parts_of(call);
    const Tensor x = call.input(0);
    launch.threads().parallel_for(x.rows(), [&](int64_t row, int /*worker*/) {
      for (uint32_t part = 0; part < parts; ++part) {
        const Tensor w = call.input(1 + part);
        const T* bias = call.input(1 + parts + part).data<T>();
        T* y = this->row_of(call.output(part), row);
        for (int64_t o = 0; o < w.rows(); ++o) {
          y[o] = static_cast<T>(dot(x.width(), this->row_of(x, row), this->row_of(w, o)) +
                                (bias != nullptr ? bias[o] : 0));
        }
      }
    });
  }
};

template <class T>
struct LinearJoinedInputGrad : Joined<T> {
  static constexpr KernelInfo info = Joined<T>::described(M3D_OP_LINEAR_JOINED_INPUT_GRAD);

  void launch(const Call& call, const Launch& launch) const {
    const uint32_t parts = this->parts_of(call);
    const Tensor sum = call.input(2 * parts);
    const Tensor dx = call.output(0);
    launch.threads().parallel_for(dx.rows(), [&](int64_t row, int /*worker*/) {
      for (int64_t i = 0; i < dx.width(); ++i) {
        double total = sum ? this->row_of(sum, row)[i] : 0;
        for (uint32_t part = 0; part < parts; ++part) {
          const Tensor w = call.input(parts + part);
          total += dot(w.rows(), this->row_of(call.input(part), row), w.data<T>() + i, 1, row_stride(w));
        }
        this->row_of(dx, row)[i] = static_cast<T>(total);
      }
    });
  }
};

template <class T>
struct LinearJoinedWeightGrad : Joined<T> {
  static constexpr KernelInfo info = Joined<T>::described(M3D_OP_LINEAR_JOINED_WEIGHT_GRAD);

  void launch(const Call& call, const Launch& launch) const {
    const uint32_t parts = this->parts_of(call);
    const Tensor x = call.input(parts);
    for (uint32_t part = 0; part < parts; ++part) {
      const Tensor dy = call.input(part);
      const Tensor dw = call.input(parts + 1 + part);
      T* dbias = call.input(2 * parts + 1 + part).data<T>();
      launch.threads().parallel_for(dy.width(), [&](int64_t o, int /*worker*/) {
        const T* column = dy.data<T>() + o;
        for (int64_t i = 0; i < x.width(); ++i)
          add_to(this->row_of(dw, o)[i],
                 dot(x.rows(), column, x.data<T>() + i, row_stride(dy), row_stride(x)));
        const T one = 1;
        if (dbias != nullptr) add_to(dbias[o], dot(x.rows(), column, &one, row_stride(dy), 0));
      });
    }
  }
};

template <class T>
struct LinearSwiglu : Joined<T> {
  static constexpr KernelInfo info{M3D_OP_LINEAR_SWIGLU, 3, {"keep"}, M3D_KERNEL_STRIDED};

  void launch(const Call& call, const Launch& launch) const {
    const Tensor x = call.input(0);
    launch.threads().parallel_for(x.rows(), [&](int64_t row, int /*worker*/) {
      for (int64_t o = 0; o < call.output(0).width(); ++o) {
        const double gate = dot(x.width(), this->row_of(x, row), this->row_of(call.input(1), o));
        const double up = dot(x.width(), this->row_of(x, row), this->row_of(call.input(2), o));
        this->row_of(call.output(0), row)[o] = static_cast<T>(gate / (1 + std::exp(-gate)) * up);
        if (!call.output(1)) continue;
        this->row_of(call.output(1), row)[o] = static_cast<T>(gate);
        this->row_of(call.output(2), row)[o] = static_cast<T>(up);
      }
    });
  }
};

template <class T>
struct LinearSwigluGrad : Joined<T> {
  static constexpr KernelInfo info{M3D_OP_LINEAR_SWIGLU_GRAD, 4, {}, M3D_KERNEL_STRIDED};

  void launch(const Call& call, const Launch& launch) const {
    const Tensor w = call.input(1);
    launch.threads().parallel_for(call.input(0).rows(), [&](int64_t row, int /*worker*/) {
      for (int64_t i = 0; i < w.width(); ++i) {
        const double dy = dot(w.rows(), this->row_of(call.input(0), row), w.data<T>() + i, 1, row_stride(w));
        const double gate = this->row_of(call.input(2), row)[i];
        const double up = this->row_of(call.input(3), row)[i];
        const double sigmoid = 1 / (1 + std::exp(-gate));
        this->row_of(call.output(0), row)[i] = static_cast<T>(dy * up * sigmoid * (1 + gate * (1 - sigmoid)));
        this->row_of(call.output(1), row)[i] = static_cast<T>(dy * gate * sigmoid);
      }
    });
  }
};

}  // namespace m3d::reference
