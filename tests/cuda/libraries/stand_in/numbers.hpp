// Floating-point elements of a type that is known only at run time.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <library_types.h>

#include <cmath>
#include <cstdint>
#include <numbers>

namespace m3d::stand_in {

inline int64_t size_of(cudaDataType type) {
  return type == CUDA_R_32F ? 4 : type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2 ? 1 : 2;
}

inline float element(cudaDataType type, const void* elements, int64_t index) {
  if (type == CUDA_R_16BF) return __bfloat162float(static_cast<const __nv_bfloat16*>(elements)[index]);
  if (type == CUDA_R_16F) return __half2float(static_cast<const __half*>(elements)[index]);
  if (type == CUDA_R_8F_E4M3) return static_cast<float>(static_cast<const __nv_fp8_e4m3*>(elements)[index]);
  if (type == CUDA_R_8F_E5M2) return static_cast<float>(static_cast<const __nv_fp8_e5m2*>(elements)[index]);
  return static_cast<const float*>(elements)[index];
}

inline void set_element(cudaDataType type, void* elements, int64_t index, float value) {
  if (type == CUDA_R_16BF) {
    static_cast<__nv_bfloat16*>(elements)[index] = __float2bfloat16(value);
  } else if (type == CUDA_R_16F) {
    static_cast<__half*>(elements)[index] = __float2half(value);
  } else {
    static_cast<float*>(elements)[index] = value;
  }
}

inline float rounded(cudaDataType type, float value) {
  if (type == CUDA_R_16BF) return __bfloat162float(__float2bfloat16(value));
  return type == CUDA_R_16F ? __half2float(__float2half(value)) : value;
}

/// As cuBLASLt's manual gives it.
inline double gelu(double x) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

inline double slope(double (*function)(double), double x) {
  return (function(x + 1e-5) - function(x - 1e-5)) / 2e-5;
}

}  // namespace m3d::stand_in
