// Runs the source of CUDA kernels on a CPU. The build includes this before each .cu file of an emulated
// plugin; kernels never name it.
//
// Each thread of a block is a fiber. A warp runs as far as it can before the next starts, and blocks, warps
// and lanes take turns in a shuffled order, so a missing barrier gives a wrong result. Dynamic shared memory
// starts as NaNs, and sanitizers see every access. A barrier or shuffle that only some threads reach fails
// the launch. It cannot show races between blocks, which run one after another, a kernel that reads the
// host's memory, or speed.
//
// A kernel that needs another intrinsic adds it below.
#pragma once

#include <cuda_runtime_api.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

#pragma GCC visibility push(default)
namespace m3d::emulator {

struct Coordinates {
  uint3 thread, block;
  dim3 threads, blocks;
  void* dynamic_shared;
};
/// Those of the calling fiber. They do not change while it lives, so calls may be merged.
[[gnu::const]] const Coordinates& coordinates();

/// Queues a grid on a stream of the stand-in. cudaGetLastError tells if that was refused.
void launch(dim3 blocks, dim3 threads, std::size_t shared_bytes, cudaStream_t stream,
            std::function<void()> thread);

void block_barrier(int line);
/// Waits for the whole warp, and returns the 32 lanes' values.
const uint64_t* exchange(unsigned mask, uint64_t value);

}  // namespace m3d::emulator
#pragma GCC visibility pop

namespace m3d::emulator {

template <class... Parameters>
auto launcher(void (*kernel)(Parameters...), dim3 blocks, dim3 threads, std::size_t shared,
              cudaStream_t stream) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's parameters are limited to 4 KiB");
  return [=](Parameters... arguments) {
    launch(blocks, threads, shared, stream, [=] { kernel(arguments...); });
  };
}

inline unsigned lane() {
  const Coordinates& at = coordinates();
  return ((at.thread.z * at.threads.y + at.thread.y) * at.threads.x + at.thread.x) % 32;
}

/// Another lane's value, or this one's if there is no such lane.
template <class T>
T shuffle(unsigned mask, T value, unsigned source) {
  static_assert(sizeof(T) <= sizeof(uint64_t));
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  const uint64_t* lanes = exchange(mask, bits);
  if (source < 32) std::memcpy(static_cast<void*>(&value), lanes + source, sizeof(T));
  return value;
}

}  // namespace m3d::emulator

#define M3D_CUDA_LAUNCH(...) ::m3d::emulator::launcher(__VA_ARGS__)
#define M3D_DYNAMIC_SHARED(T, name) T* name = static_cast<T*>(::m3d::emulator::coordinates().dynamic_shared)
#define M3D_UNROLL

// NVIDIA's headers come first, because they have members with some of these names.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#undef __shared__
#undef __launch_bounds__
#define __shared__ static thread_local
#define __launch_bounds__(...)
#define threadIdx (::m3d::emulator::coordinates().thread)
#define blockIdx (::m3d::emulator::coordinates().block)
#define blockDim (::m3d::emulator::coordinates().threads)
#define gridDim (::m3d::emulator::coordinates().blocks)

inline void __syncthreads(int line = __builtin_LINE()) { m3d::emulator::block_barrier(line); }
inline void __syncwarp(unsigned mask = ~0U) { m3d::emulator::exchange(mask, 0); }

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  return m3d::emulator::shuffle(mask, value, lane % 32);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lanes) {
  return m3d::emulator::shuffle(mask, value, m3d::emulator::lane() ^ lanes);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned lanes) {
  return m3d::emulator::shuffle(mask, value, m3d::emulator::lane() + lanes);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned lanes) {
  return m3d::emulator::shuffle(mask, value, m3d::emulator::lane() - lanes);
}
inline unsigned __ballot_sync(unsigned mask, int predicate) {
  const uint64_t* lanes = m3d::emulator::exchange(mask, predicate != 0 ? 1 : 0);
  unsigned bits = 0;
  for (unsigned lane = 0; lane < 32; ++lane) bits |= lanes[lane] == 1 ? 1U << lane : 0;
  return bits;
}

// A device's threads never run at once here, but two streams' may.
template <class T>
T atomicAdd(T* address, T value) {
  return __atomic_fetch_add(address, value,
                            __ATOMIC_RELAXED);  // No floats: their sum would depend on the order.
}

inline unsigned atomicMax(unsigned* address, unsigned value) {
  return std::exchange(*address, *address > value ? *address : value);  // Only one stream has that address.
}

inline void __stwb(uint4* to, uint4 value) { *to = value; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
// The C library declares these two names, and does not define them.
#define __expf expf
#define __logf logf
