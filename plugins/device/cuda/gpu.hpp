// Picks a rank's GPU, and looks up its peak FLOP/s and bandwidth.
#pragma once

#include <m3d/cuda.hpp>

namespace m3d::cuda {

struct Gpu {
  int index;
  std::string description;
  uint64_t memory_bytes;
  double peak_flops;  ///< Of dense 16-bit matrix products with fp32 sums, or 0 for an unknown kind.
  double peak_bytes_per_second;
};

inline std::string version_text(int version) { return concat(version / 1000, '.', version % 1000 / 10); }

inline int count_cards() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  cudaGetLastError();
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) throw declined("no NVIDIA driver is installed");
  if (status == cudaErrorInsufficientDriver) {
    throw declined("the NVIDIA driver supports CUDA ", version_text(driver), ", and this m3d was built with ",
                   version_text(CUDART_VERSION), "; update the driver, or rebuild with an older toolkit");
  }
  if (status == cudaSuccess || status == cudaErrorNoDevice)
    throw declined("the NVIDIA driver finds no GPU; see nvidia-smi and CUDA_VISIBLE_DEVICES");
  throw declined("CUDA cannot start: ", cudaGetErrorString(status));
}

inline double attribute(cudaDeviceAttr which, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, index), "cudaDeviceGetAttribute");
  return value;
}

/// The figures of NVIDIA's data sheets, without sparsity, which is what published MFUs divide by.
inline double peak_flops(const cudaDeviceProp& properties, int index) {
  const std::string_view name = properties.name;
  const auto is = [&](const char* part) { return name.find(part) != std::string_view::npos; };
  if (!is("MIG")) {
    if (is("H100") || is("H200")) return is("PCIe") ? 756e12 : is("NVL") ? 835e12 : 989e12;
    if (is("A100") && !is("A1000")) return 312e12;
  }
  // Else from the tensor cores' work in a cycle. GeForce cards sum in fp32 at half the rate.
  double per_cycle = 0;
  if (properties.major == 8) per_cycle = properties.minor == 0 ? 2048 : is("GeForce") ? 512 : 1024;
  if (properties.major == 9) per_cycle = 4096;
  return per_cycle * properties.multiProcessorCount * attribute(cudaDevAttrClockRate, index) * 1e3;
}

/// The GPU of this rank of the node. Declines, with the reason, if there is none that will do.
inline Gpu find_gpu(int64_t local_rank) {
  const int count = count_cards();
  const int index = static_cast<int>(local_rank % count);
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "cudaGetDeviceProperties");
  if (properties.major < 8) {
    throw declined("GPU ", index, ", a ", +properties.name, ", has compute capability ", properties.major,
                   '.', properties.minor, ", and m3d needs 8.0 (Ampere) or later");
  }
  // The memory's clock is in kHz, and it transfers twice in a cycle.
  const double bandwidth = attribute(cudaDevAttrMemoryClockRate, index) * 2e3 *
                           attribute(cudaDevAttrGlobalMemoryBusWidth, index) / 8;
  return {index, concat(+properties.name, ", GPU ", index, " of ", count), properties.totalGlobalMem,
          peak_flops(properties, index), bandwidth};
}

}  // namespace m3d::cuda
