/// @file
/// The host's side of a CUDA kernel. It compiles with or without nvcc; m3d/cuda_kernel.hpp has the
/// device's side, and an example.
///
/// On the device "cuda", an m3d_stream is a cudaStream_t and an m3d_event a cudaEvent_t. The device
/// makes its GPU the current one of each thread that calls it, before any provider is created.
#pragma once

#include <cuda_runtime_api.h>

#include <m3d/kernels.hpp>

/// Helpers for kernels on NVIDIA's GPUs.
namespace m3d::cuda {

/// The device's name, for a KernelSet.
inline constexpr const char* device_name = "cuda";

/// Throws unless a call of the CUDA runtime succeeded: `check(cudaMemsetAsync(...), "cudaMemsetAsync")`.
inline void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  throw failure(what, " failed: ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ")");
}

/// @{ The same object, as the CUDA runtime knows it.
inline cudaStream_t native(m3d_stream* stream) { return reinterpret_cast<cudaStream_t>(stream); }
inline cudaEvent_t native(m3d_event* event) { return reinterpret_cast<cudaEvent_t>(event); }
/// @}

/// The calling thread's GPU.
inline cudaDeviceProp current_card() {
  int gpu = 0;
  cudaDeviceProp properties{};
  check(cudaGetDevice(&gpu), "cudaGetDevice");
  check(cudaGetDeviceProperties(&properties, gpu), "cudaGetDeviceProperties");
  return properties;
}
/// Its compute capability, as in 90.
inline int capability_of(const cudaDeviceProp& card) { return card.major * 10 + card.minor; }

/// A number of rows or elements that may depend on a run-time count, which only the GPU can read.
/// The host sizes a grid for `bound`, and the kernel calls `get`.
///
/// At a launch, Tensor::rows and Tensor::elements would read that count on the host. Use these instead.
struct Extent {
  int64_t bound;         ///< The most that it can be.
  int64_t per_count;     ///< What the count is multiplied by.
  const int64_t* count;  ///< Null if the tensor is not counted.

  /// The true number. Only a kernel may ask, if the tensor is counted.
  __host__ __device__ int64_t get() const { return count != nullptr ? *count * per_count : bound; }
};

/// The product of a tensor's first dimensions.
inline Extent leading(Tensor tensor, int dimensions) {
  if (dimensions <= 0) return {1, 1, nullptr};
  const m3d_tensor& raw = *tensor.raw();
  int64_t inner = 1;
  for (int i = 1; i < dimensions; ++i) inner *= raw.shape[i];
  return {raw.shape[0] * inner, inner, raw.count};
}
/// The product of all dimensions but the last.
inline Extent rows(Tensor tensor) { return leading(tensor, tensor.rank() - 1); }
/// The product of all dimensions.
inline Extent elements(Tensor tensor) { return leading(tensor, tensor.rank()); }

/// Declines unless the tensor is fp32, bf16 or fp16.
inline void require_float(Tensor tensor) {
  if (tensor.dtype() != M3D_FP32 && tensor.dtype() != M3D_BF16 && tensor.dtype() != M3D_FP16)
    throw declined("it takes only fp32, bf16 and fp16");
}

/// Queues the zeroing of a tensor, up to its bound.
inline void clear(Tensor tensor, const Launch& launch) {
  const auto bytes =
      static_cast<std::size_t>(elements(tensor).bound * M3D_DTYPE_BITS(tensor.dtype()) + 7) / 8;
  check(cudaMemsetAsync(tensor.data<void>(), 0, bytes, native(launch.stream())), "cudaMemsetAsync");
}

}  // namespace m3d::cuda
