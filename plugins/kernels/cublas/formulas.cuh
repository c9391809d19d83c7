// The activations that a product can apply, for one element of its result.
//
// Each takes the element of so many `products`, and of so many `inputs` from memory, and gives its `results`.
#pragma once

#include <m3d/cuda_kernel.hpp>

#include "matrix.hpp"

namespace m3d::cublas {

inline constexpr float log2_e = 1.4426950409F;

/// @{ One instruction each, as they flush subnormal numbers to 0. They are within 2 ulp.
M3D_DEVICE_INLINE float power_of_two(float x) {
#if defined(__CUDA_ARCH__)
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return std::exp2(x);
#endif
}
M3D_DEVICE_INLINE float reciprocal(float x) {
#if defined(__CUDA_ARCH__)
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}
/// @}

M3D_DEVICE_INLINE float sigmoid(float x) { return reciprocal(1 + power_of_two(x * -log2_e)); }

/// GELU's tanh form is z sigmoid(z (linear + cubic z^2)).
struct GeluConstants {
  static constexpr float linear = 1.5957691216F;  // sqrt(8 / pi)
  static constexpr float cubic = linear * 0.044715F;
};

struct Gelu : GeluConstants {
  static constexpr int products = 1, inputs = 0, results = 1;
  M3D_DEVICE_INLINE static void apply(const float* sums, const float* /*read*/, float* out) {
    const float z = sums[0];
    out[0] = z * sigmoid(z * (linear + cubic * z * z));
  }
};

struct GeluSlope : GeluConstants {
  static constexpr int products = 1, inputs = 1, results = 1;
  M3D_DEVICE_INLINE static void apply(const float* sums, const float* read, float* out) {
    const float z = read[0];
    const float gate = sigmoid(z * (linear + cubic * z * z));
    out[0] = sums[0] * gate * (1 + (1 - gate) * z * (linear + 3 * cubic * z * z));
  }
};

struct Swiglu {
  static constexpr int products = 2, inputs = 0, results = 1;
  M3D_DEVICE_INLINE static void apply(const float* sums, const float* /*read*/, float* out) {
    out[0] = sums[0] * sigmoid(sums[0]) * sums[1];
  }
};

struct SwigluSlope {
  static constexpr int products = 1, inputs = 2, results = 2;
  M3D_DEVICE_INLINE static void apply(const float* sums, const float* read, float* out) {
    const float gate = sigmoid(read[0]);
    const float scaled = sums[0] * gate;
    out[0] = scaled * read[1] * (1 + read[0] * (1 - gate));
    out[1] = scaled * read[0];
  }
};

/// Calls `body` with an epilogue's formula, if it has one.
template <class Body>
void with_formula(Epilogue epilogue, const Body& body) {
  if (epilogue == Epilogue::gelu) body(Gelu());
  if (epilogue == Epilogue::gelu_slope) body(GeluSlope());
  if (epilogue == Epilogue::swiglu) body(Swiglu());
  if (epilogue == Epilogue::swiglu_slope) body(SwigluSlope());
}

}  // namespace m3d::cublas
