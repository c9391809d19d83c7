/// @file
/// An activation's CUDA kernels. m3d/activation.hpp includes this where it is needed.
#pragma once

#include <m3d/formula_kernels.hpp>
#include <m3d/strides.hpp>

namespace m3d::detail {

/// An operand, which may be some columns of a wider matrix.
template <class T>
struct Columns {
  explicit Columns(Tensor tensor)
      : data(tensor.data<T>()), gap(is_dense(tensor) ? 0 : row_stride(tensor) - tensor.width()) {}

  /// The element with this row-major index, which is in this row.
  M3D_DEVICE_INLINE T* at(int64_t index, int64_t row) const { return data + index + row * gap; }

  T* data;
  int64_t gap;
};

/// A pack must not span two rows that lie apart.
inline void require_whole_packs(const Call& call) {
  if (call.input(0).rank() > 1 && call.input(0).width() % 8 != 0)
    require_dense({call.input(0), call.input(1), call.input(2), call.output(0), call.output(1)});
}

/// The row of an element. A 32-bit division is several times cheaper, and nearly always enough.
M3D_DEVICE_INLINE int64_t row_of(int64_t index, int64_t width) {
  return (index | width) >> 32 == 0 ? static_cast<uint32_t>(index) / static_cast<uint32_t>(width)
                                    : index / width;
}

/// A vector counts as a column, since its length may be a count.
inline int64_t width_of(Tensor tensor) { return tensor.rank() > 1 ? tensor.width() : 1; }

template <class Formula, bool Gated, class T>
__global__ void activation_kernel(Formula formula, Columns<T> x, Columns<T> factor, Columns<T> y,
                                  cuda::Extent elements, int64_t width) {
  cuda::for_each_pack<8>(elements.get(), [&](int64_t at, int64_t left) {
    const int64_t row = row_of(at, width);
    const auto xs = cuda::load<8>(x.at(at, row), left);
    const auto factors = Gated ? cuda::load<8>(factor.at(at, row), left).floats() : cuda::Floats<8>();
    cuda::Floats<8> ys = xs.floats();
    M3D_UNROLL
    for (int i = 0; i < 8; ++i) ys[i] = formula(ys[i]) * (Gated ? factors[i] : 1.F);
    cuda::store(y.at(at, row), left, ys);
  });
}

template <class Formula, bool Gated, class T>
__global__ void activation_grad_kernel(Formula formula, Columns<T> dy, Columns<T> x, Columns<T> factor,
                                       Columns<T> dx, Columns<T> dfactor, cuda::Extent elements,
                                       int64_t width) {
  cuda::for_each_pack<8>(elements.get(), [&](int64_t at, int64_t left) {
    const int64_t row = row_of(at, width);
    const auto dys = cuda::load<8>(dy.at(at, row), left);
    const auto xs = cuda::load<8>(x.at(at, row), left);
    auto factors = Gated ? cuda::load<8>(factor.at(at, row), left).floats() : cuda::Floats<8>();
    cuda::Floats<8> gradients = dys.floats();
    M3D_UNROLL
    for (int i = 0; i < 8; ++i) {
      const Dual<float> y = formula(Dual<float>(static_cast<float>(xs.get(i)), 1));
      const float gradient = gradients[i];
      gradients[i] = gradient * y.slope * (Gated ? factors[i] : 1.F);
      factors[i] = gradient * y.value;
    }
    cuda::store(dx.at(at, row), left, gradients);
    if constexpr (Gated) cuda::store(dfactor.at(at, row), left, factors);
  });
}

template <bool Gated, class Formula>
void launch_activation(const Formula& formula, const Call& call, const Launch& launch) {
  const cuda::Extent elements = cuda::elements(call.input(0));
  cuda::with_type(call.input(0).dtype(), [&]<class T>(T) {
    cuda::launch(activation_kernel<Formula, Gated, T>, cuda::pack_grid<8>(elements.bound), launch, formula,
                 Columns<T>(call.input(0)), Columns<T>(call.input(1)), Columns<T>(call.output(0)), elements,
                 width_of(call.input(0)));
  });
}

template <bool Gated, class Formula>
void launch_activation_grad(const Formula& formula, const Call& call, const Launch& launch) {
  const cuda::Extent elements = cuda::elements(call.input(0));
  cuda::with_type(call.input(0).dtype(), [&]<class T>(T) {
    cuda::launch(activation_grad_kernel<Formula, Gated, T>, cuda::pack_grid<8>(elements.bound), launch,
                 formula, Columns<T>(call.input(0)), Columns<T>(call.input(1)), Columns<T>(call.input(2)),
                 Columns<T>(call.output(0)), Columns<T>(call.output(1)), elements, width_of(call.input(0)));
  });
}

}  // namespace m3d::detail
