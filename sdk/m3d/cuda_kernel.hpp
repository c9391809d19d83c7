/// @file
/// Writing a CUDA kernel, in a .cu file.
///
///     template <class T>
///     __global__ void twice(const T* x, T* y, cuda::Extent elements) {
///       cuda::for_each_pack<8>(elements.get(), [&](int64_t at, int64_t left) {
///         cuda::Floats<8> values = cuda::load<8>(x + at, left).floats();
///         for (float& value : values) value *= 2;
///         cuda::store(y + at, left, values);
///       });
///     }
///
///     void launch(const Call& call, const Launch& launch) const {
///       const cuda::Extent elements = cuda::elements(call.input(0));
///       cuda::with_type(call.input(0).dtype(), [&]<class T>(T) {
///         cuda::launch(twice<T>, cuda::pack_grid<8>(elements.bound), launch, call.input(0).data<T>(),
///                      call.output(0).data<T>(), elements);
///       });
///     }
///
/// Code that launches only through `launch`, gets dynamic shared memory only from M3D_DYNAMIC_SHARED
/// and has no inline PTX also runs under the tests' emulator.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstring>
#include <m3d/cuda.hpp>
#include <m3d/random.hpp>

#if !defined(M3D_CUDA_LAUNCH)
/// The syntax behind m3d::cuda::launch. An emulator defines it first, with the next two.
#define M3D_CUDA_LAUNCH(kernel, blocks, threads, shared, stream) kernel<<<blocks, threads, shared, stream>>>
/// Declares `name`, a T* to the Grid::shared_bytes of this block, aligned to 16 bytes.
#define M3D_DYNAMIC_SHARED(T, name)                                   \
  extern __shared__ __align__(16) unsigned char m3d_dynamic_shared[]; \
  T* name = reinterpret_cast<T*>(m3d_dynamic_shared)
/// Put before a short loop that indexes an array, so that the array stays in registers.
#define M3D_UNROLL _Pragma("unroll")
#endif

/// Marks a helper of kernels.
#define M3D_DEVICE_INLINE __device__ __forceinline__

namespace m3d {
/// For cuda::Bf16.
template <>
inline constexpr m3d_dtype dtype_of<__nv_bfloat16> = M3D_BF16;
/// For cuda::Fp16.
template <>
inline constexpr m3d_dtype dtype_of<__half> = M3D_FP16;
}  // namespace m3d

namespace m3d::cuda {

using Bf16 = __nv_bfloat16;  ///< An element of M3D_BF16.
using Fp16 = __half;         ///< An element of M3D_FP16.

inline constexpr int warp_size = 32;                 ///< In threads.
inline constexpr unsigned whole_warp = 0xFFFFFFFFU;  ///< The mask of all lanes, for a shuffle.

/// Calls `body(T())`, where T is float, Bf16 or Fp16.
template <class Body>
void with_type(m3d_dtype dtype, const Body& body) {
  if (dtype == M3D_BF16) return body(Bf16());
  if (dtype == M3D_FP16) return body(Fp16());
  if (dtype == M3D_FP32) return body(float());
  throw failure("a CUDA kernel was launched with a dtype that it should have declined");
}

// Launching

/// The size of a launch.
struct Grid {
  dim3 blocks;                   ///< If any dimension is 0, nothing is launched.
  dim3 threads;                  ///< In each block.
  std::size_t shared_bytes = 0;  ///< At most 48 KiB.
};

/// a / b, rounded up, for a >= 0 and b > 0.
constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// Enough blocks for `items`, at `per_block` each, but no more than `most`. Kernels loop over the rest.
/// No grid depends on the card, so neither does the order of a sum.
constexpr unsigned blocks_for(int64_t items, int64_t per_block, int64_t most = int64_t{1} << 30) {
  const int64_t blocks = divide_up(items, per_block);
  return static_cast<unsigned>(blocks < most ? blocks : most);
}

/// Queues a kernel, unless the grid is empty.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const Grid& grid, const Launch& where,
            const Arguments&... arguments) {
  if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return;
  M3D_CUDA_LAUNCH(kernel, grid.blocks, grid.threads, grid.shared_bytes, native(where.stream()))(arguments...);
  check(cudaGetLastError(), "launching a kernel");
}

/// This thread's number in a one-dimensional grid.
M3D_DEVICE_INLINE int64_t grid_thread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
/// The number of threads in such a grid.
M3D_DEVICE_INLINE int64_t grid_threads() { return int64_t{gridDim.x} * blockDim.x; }

/// A grid for `for_each_pack`.
template <int N>
Grid pack_grid(int64_t elements, int64_t most_blocks = int64_t{1} << 30) {
  constexpr int threads = 256;
  return {blocks_for(elements, threads * N, most_blocks), threads};
}

/// Shares runs of N elements among the grid: `body(offset, elements from there to the end)`.
template <int N, class Body>
M3D_DEVICE_INLINE void for_each_pack(int64_t elements, const Body& body) {
  for (int64_t at = grid_thread() * N; at < elements; at += grid_threads() * N) body(at, elements - at);
}

/// Up to N items, such as tensors, that share one launch, each with a run of its blocks. A kernel takes it as
/// a `const __grid_constant__` parameter, and those have 4 KiB in all.
template <class Item, int N>
class BlockRuns {
 public:
  /// A block's place.
  struct Run {
    const Item& item;  ///< What it works on.
    unsigned block;    ///< Among the item's.
    unsigned blocks;   ///< The item's.

    /// `for_each_pack`, among the item's blocks alone.
    template <int Elements, class Body>
    M3D_DEVICE_INLINE void for_each_pack(int64_t elements, const Body& body) const {
      const int64_t step = int64_t{blocks} * blockDim.x * Elements;
      for (int64_t at = (int64_t{block} * blockDim.x + threadIdx.x) * Elements; at < elements; at += step)
        body(at, elements - at);
    }
  };

  bool full() const { return count_ == N; }            ///< Then it must be launched before more are added.
  unsigned blocks() const { return starts_[count_]; }  ///< The grid's.
  /// Gives an item the next blocks.
  void add(const Item& item, unsigned blocks) {
    items_[count_] = item;
    starts_[count_ + 1] = starts_[count_] + blocks;
    ++count_;
  }
  /// That of the calling block.
  M3D_DEVICE_INLINE Run own() const {
    int first = 0;
    for (int end = count_; end - first > 1;) {
      const int middle = (first + end) / 2;
      (blockIdx.x < starts_[middle] ? end : first) = middle;
    }
    return {items_[first], blockIdx.x - starts_[first], starts_[first + 1] - starts_[first]};
  }

 private:
  Item items_[N] = {};
  unsigned starts_[N + 1] = {};
  int count_ = 0;
};

// Memory

/// N numbers in registers.
template <int N>
using Floats = std::array<float, N>;

/// N elements as they lie in memory. Load all that a thread needs before converting any, so that the
/// loads overlap.
template <class T, int N>
struct Pack {
  static_assert(sizeof(T) * N % 16 == 0, "a pack is moved 16 bytes at a time");
  static constexpr int words = sizeof(T) * N / 16;  ///< The accesses that move it.
  uint4 bits[words];                                ///< The elements, unconverted.

  /// Element i. Unless i is a constant after unrolling, the pack may leave the registers.
  M3D_DEVICE_INLINE T get(int i) const {
    T value;
    memcpy(static_cast<void*>(&value), reinterpret_cast<const char*>(bits) + i * sizeof(T), sizeof(T));
    return value;
  }
  /// Replaces element i, with the same caveat.
  M3D_DEVICE_INLINE void set(int i, T value) {
    memcpy(reinterpret_cast<char*>(bits) + i * sizeof(T), &value, sizeof(T));
  }
  /// All the elements, converted.
  M3D_DEVICE_INLINE Floats<N> floats() const {
    Floats<N> values;
    M3D_UNROLL
    for (int i = 0; i < N; ++i) values[i] = static_cast<float>(get(i));
    return values;
  }
};

/// To 16 bytes, as `load` and `store` need for their wide accesses.
M3D_DEVICE_INLINE bool is_aligned(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % 16 == 0;
}

/// The next N elements, of which only the first `left` exist; the others read as 0. It moves 16 bytes at
/// a time, except in a tail or where `from` is aligned only to an element.
template <int N, class T>
M3D_DEVICE_INLINE Pack<T, N> load(const T* from, int64_t left) {
  Pack<T, N> pack{};
  if (left >= N && is_aligned(from)) {
    M3D_UNROLL
    for (int i = 0; i < pack.words; ++i) pack.bits[i] = reinterpret_cast<const uint4*>(from)[i];
  } else {
    M3D_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i < left) pack.set(i, from[i]);
    }
  }
  return pack;
}

/// Stores the first `left` of N elements, in global memory.
template <class T, int N>
M3D_DEVICE_INLINE void store(T* to, int64_t left, const Pack<T, N>& pack) {
  if (left >= N && is_aligned(to)) {
    // nvcc sometimes splits a plain assignment here into narrow stores.
    M3D_UNROLL
    for (int i = 0; i < pack.words; ++i) __stwb(reinterpret_cast<uint4*>(to) + i, pack.bits[i]);
  } else {
    M3D_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i < left) to[i] = pack.get(i);
    }
  }
}

/// Rounds to nearest even, and stores.
template <class T, std::size_t N>
M3D_DEVICE_INLINE void store(T* to, int64_t left, const std::array<float, N>& values) {
  Pack<T, static_cast<int>(N)> pack{};
  M3D_UNROLL
  for (int i = 0; i < static_cast<int>(N); ++i) pack.set(i, static_cast<T>(values[i]));
  store(to, left, pack);
}

// Reductions

/// Makes a reduction a sum.
struct Plus {
  /// a + b.
  template <class T>
  M3D_DEVICE_INLINE T operator()(T a, T b) const {
    return a + b;
  }
};
/// Makes a reduction a maximum.
struct Larger {
  /// It ignores a NaN.
  M3D_DEVICE_INLINE float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// Combines a value from each lane. Every thread of the warp must call it, and each gets the same bits.
template <class T, class Combine = Plus>
M3D_DEVICE_INLINE T warp_reduce(T value, Combine combine = {}) {
  M3D_UNROLL
  for (int lanes = warp_size / 2; lanes > 0; lanes /= 2)
    value = combine(value, __shfl_xor_sync(whole_warp, value, lanes));
  return value;
}

/// The same for all threads of a one-dimensional block of whole warps. It is a barrier too.
template <class T, class Combine = Plus>
M3D_DEVICE_INLINE T block_reduce(T value, Combine combine = {}) {
  __shared__ T of_warp[warp_size];
  value = warp_reduce(value, combine);
  __syncthreads();  // An earlier call may still be reading.
  if (threadIdx.x % warp_size == 0) of_warp[threadIdx.x / warp_size] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / warp_size; ++warp) value = combine(value, of_warp[warp]);
  return value;
}

/// Dropout's factors, 0 or the scale, for the 8 columns from `column`, which is a multiple of 8.
/// `mask` is the DropoutMask of m3d/dropout.hpp.
template <class Mask>
M3D_DEVICE_INLINE Floats<8> dropout_factors(const Mask& mask, int64_t sample, int64_t plane, int64_t row,
                                            int64_t column) {
  const auto words = philox(mask.key, Mask::index(plane, row, column), static_cast<uint64_t>(sample));
  Floats<8> factors;
  M3D_UNROLL
  for (int i = 0; i < 8; ++i) {
    const uint32_t number = words[i / 2] >> 16 * (i % 2) & 0xFFFFU;
    factors[i] = number < mask.threshold ? 0.F : static_cast<float>(mask.scale);
  }
  return factors;
}

}  // namespace m3d::cuda
