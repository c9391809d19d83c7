// Ops that treat a tensor as a flat list.
#pragma once

#include "shared.cuh"

namespace m3d::cuda {

template <class T>
__global__ void add_kernel(const T* a, const T* b, T* y, Extent elements) {
  constexpr int n = 16 / sizeof(T);
  for_each_pack<n>(elements.get(), [&](int64_t at, int64_t left) {
    Pack<T, n> sums = load<n>(a + at, left);
    const Pack<T, n> terms = load<n>(b + at, left);
    M3D_UNROLL
    for (int i = 0; i < n; ++i)
      sums.set(i, static_cast<T>(static_cast<Wide<T>>(sums.get(i)) + static_cast<Wide<T>>(terms.get(i))));
    store(y + at, left, sums);
  });
}

/// The tensor that an op writes: its output, or else its second input.
inline Tensor target_of(const Call& call) { return call.output(0) ? call.output(0) : call.input(1); }

struct Add : OnAnyFloats {
  static constexpr KernelInfo info = counted(M3D_OP_ADD, 2);

  void launch(const Call& call, const Launch& where) const {
    const Extent count = elements(call.input(0));
    with_any_type(call.input(0).dtype(), [&]<class T>(T) {
      cuda::launch(add_kernel<T>, pack_grid<16 / sizeof(T)>(count.bound), where, call.input(0).data<T>(),
                   call.input(1).data<T>(), target_of(call).data<T>(), count);
    });
  }
};

struct Accumulate : Add {
  static constexpr KernelInfo info = counted(M3D_OP_ACCUMULATE, 2);
};

template <class T>
__global__ void full_kernel(double value, const double* scalar, T* y, Extent elements) {
  constexpr int n = 16 / sizeof(T);
  const auto element = static_cast<T>(scalar != nullptr ? value * *scalar : value);
  Pack<T, n> pack{};
  M3D_UNROLL
  for (int i = 0; i < n; ++i) pack.set(i, element);
  for_each_pack<n>(elements.get(), [&](int64_t at, int64_t left) { store(y + at, left, pack); });
}

struct Full : OnAnyFloats {
  static constexpr KernelInfo info = counted(M3D_OP_FULL, 2, {"value"});

  void launch(const Call& call, const Launch& where) const {
    const Tensor y = call.output(0);
    with_any_type(y.dtype(), [&]<class T>(T) {
      cuda::launch(full_kernel<T>, pack_grid<32>(elements(y).bound), where, call.attributes().number("value"),
                   call.input(1).data<double>(), y.data<T>(), elements(y));
    });
  }
};

struct Clear {
  static constexpr KernelInfo info = counted(M3D_OP_CLEAR, 1);
  void launch(const Call& call, const Launch& where) const { clear(call.input(0), where); }
};

/// Widening is exact, so each element is rounded once.
template <class From, class To>
__global__ void convert_kernel(const From* x, To* y, Extent elements) {
  constexpr int n = 16 / (sizeof(From) < sizeof(To) ? sizeof(From) : sizeof(To));
  for_each_pack<n>(elements.get(), [&](int64_t at, int64_t left) {
    const Pack<From, n> from = load<n>(x + at, left);
    Pack<To, n> to{};
    M3D_UNROLL
    for (int i = 0; i < n; ++i) to.set(i, static_cast<To>(static_cast<Wide<From>>(from.get(i))));
    store(y + at, left, to);
  });
}

struct Convert {
  static constexpr KernelInfo info = counted(M3D_OP_CONVERT, 1, {"dtype"});

  static void supports(const Call& call) {
    for (const Tensor tensor : {call.input(0), target_of(call)}) OnAnyFloats::require(tensor);
  }
  void launch(const Call& call, const Launch& where) const {
    const Tensor x = call.input(0);
    const Tensor y = target_of(call);
    with_any_type(x.dtype(), [&]<class From>(From) {
      with_any_type(y.dtype(), [&]<class To>(To) {
        cuda::launch(convert_kernel<From, To>, pack_grid<8>(elements(x).bound), where, x.data<From>(),
                     y.data<To>(), elements(x));
      });
    });
  }
};

struct Assign : Convert {
  static constexpr KernelInfo info = counted(M3D_OP_ASSIGN, 2);
};

}  // namespace m3d::cuda
