// The linear ops with the attribute `fp8`: the plain ones, on rounded copies of their factors.
#pragma once

#include <cmath>

#include "fused.hpp"

namespace m3d::reference {

struct Fp8Format {
  int fraction_bits;
  int least_exponent;  ///< Of a normal number.
  double largest;
};
inline constexpr Fp8Format e4m3{3, -6, 448};
inline constexpr Fp8Format e5m2{2, -14, 57344};

/// A copy of a tensor at `to`, rounded as ops.h says.
template <class T>
m3d_tensor rounded_to_fp8(Tensor from, T* to, const Fp8Format& format) {
  const std::span<const T> values(from.data<T>(), from.elements());
  double largest = 0;
  for (const T value : values) largest = std::fmax(largest, std::abs(value));
  int scale = 100;
  while (std::isfinite(largest) && std::ldexp(largest, scale) > format.largest) --scale;
  std::ranges::transform(values, to, [&](double value) {
    if (value == 0 || !std::isfinite(value)) return static_cast<T>(value);
    const int last_bit = std::max(std::ilogb(value), format.least_exponent - scale) - format.fraction_bits;
    return static_cast<T>(std::ldexp(std::nearbyint(std::ldexp(value, -last_bit)), last_bit));
  });
  m3d_tensor copy = *from.raw();
  copy.data = to;
  return copy;
}

template <template <class> class Plain, class T>
class InFp8 : public Typed<T> {
 public:
  static constexpr KernelInfo info{.op = Plain<T>::info.op,
                                   .inputs = Plain<T>::info.inputs,
                                   .attributes = {"fp8"},
                                   .slow = "only imitates fp8, in plain loops"};

  explicit InFp8(const Call& call) : elements_(call.input(0).elements() + call.input(1).elements()) {}
  std::size_t workspace() const { return elements_ * sizeof(T); }

  void launch(const Call& call, const Launch& launch) const {
    constexpr bool forward = std::is_same_v<Plain<T>, Linear<T>>;
    T* copies = launch.workspace<T>();
    const m3d_tensor first = rounded_to_fp8(call.input(0), copies, forward ? e4m3 : e5m2);
    const m3d_tensor second = rounded_to_fp8(call.input(1), copies + call.input(0).elements(), e4m3);
    launch_part<Plain<T>>(call, launch, {Tensor(&first), Tensor(&second), call.input(2)}, {call.output(0)});
    // A bias's gradient is no product.
    if (const Tensor none(nullptr); call.input(3))
      launch_part<Plain<T>>(call, launch, {call.input(0), call.input(1), none, call.input(3)}, {});
  }

 private:
  int64_t elements_;
};

template <class T>
using LinearInFp8 = InFp8<Linear, T>;
template <class T>
using LinearInputGradInFp8 = InFp8<LinearInputGrad, T>;
template <class T>
using LinearWeightGradInFp8 = InFp8<LinearWeightGrad, T>;

}  // namespace m3d::reference
