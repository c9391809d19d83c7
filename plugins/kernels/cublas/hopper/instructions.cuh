// Hopper's asynchronous instructions, as the PTX manual describes them. Shared memory is named by 32-bit
// addresses.
#pragma once

#include <cuda.h>

#include <m3d/cuda_kernel.hpp>

#include "../matrix.hpp"

namespace m3d::cublas::hopper {

inline constexpr int warpgroup_size = 128;

M3D_DEVICE_INLINE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// The block's dynamic shared memory, aligned for swizzled tiles. A launch asks for `shared_slack` bytes
/// more.
inline constexpr int shared_slack = 1024;
M3D_DEVICE_INLINE uint32_t aligned_shared() {
  M3D_DYNAMIC_SHARED(char, memory);
  return (shared_address(memory) + shared_slack - 1) & ~(shared_slack - 1U);
}

/// The same in every lane, in a way that the compiler can see.
M3D_DEVICE_INLINE int warp_index() {
  return __shfl_sync(cuda::whole_warp, static_cast<int>(threadIdx.x) / cuda::warp_size, 0);
}

template <int Registers>
M3D_DEVICE_INLINE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}
template <int Registers>
M3D_DEVICE_INLINE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// Barriers

/// An mbarrier. A phase ends when all its arrivals, and all bytes that were expected, are there.
struct Barrier {
  uint32_t address;

  M3D_DEVICE_INLINE Barrier operator[](int index) const { return {address + 8 * index}; }
  M3D_DEVICE_INLINE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  M3D_DEVICE_INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  M3D_DEVICE_INLINE void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  /// At its twin in a block of the cluster.
  M3D_DEVICE_INLINE void arrive_in(int block) const {
    asm volatile(
        "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1; mbarrier.arrive.shared::cluster.b64 _, "
        "[twin]; }" ::"r"(address),
        "r"(block)
        : "memory");
  }
  /// Until the phase of this parity has ended. A new barrier counts as after one of parity 1.
  M3D_DEVICE_INLINE void wait(uint32_t parity) const {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra "
        "again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// After barriers are initialized, before other blocks or the copy engine use them.
M3D_DEVICE_INLINE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}
M3D_DEVICE_INLINE void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/// A ring of stages in shared memory, which the copy engine fills. `count` is how many came before.
template <int Stages, int StageBytes, int BarriersStart>
struct Pipeline {
  uint32_t shared;

  M3D_DEVICE_INLINE uint32_t stage(uint32_t count) const { return shared + count % Stages * StageBytes; }
  M3D_DEVICE_INLINE Barrier full(uint32_t count) const {
    return Barrier{shared + BarriersStart}[count % Stages];
  }
  M3D_DEVICE_INLINE Barrier empty(uint32_t count) const { return full(count)[Stages]; }

  /// All threads call it. So many arrivals release a stage.
  M3D_DEVICE_INLINE void init(int readers) const {
    if (threadIdx.x >= Stages) return;
    full(threadIdx.x).init(1);
    empty(threadIdx.x).init(readers);
  }
  /// Waits until the stage is free, and returns the barrier for its loads.
  M3D_DEVICE_INLINE Barrier fill(uint32_t count) const {
    empty(count).wait(count / Stages % 2 ^ 1);
    full(count).arrive_expecting(StageBytes);
    return full(count);
  }
  M3D_DEVICE_INLINE void wait_until_full(uint32_t count) const { full(count).wait(count / Stages % 2); }
  /// One arrival of a warp in each block of a pair, since both load into the stage.
  M3D_DEVICE_INLINE void release_for_pair(uint32_t count, int lane) const {
    if (lane < 2) empty(count).arrive_in(lane);
  }
};

/// @{ A named barrier among so many threads. Number 0 is __syncthreads'.
M3D_DEVICE_INLINE void sync_at(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}
M3D_DEVICE_INLINE void arrive_at(int name, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}
/// @}

/// After a thread's stores to shared memory, before the copy engine or the tensor cores read them.
M3D_DEVICE_INLINE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// The copy engine. It reads zeros outside a matrix, and writes nothing there.

/// Describes a bf16 matrix that is copied in boxes. A box's rows are 64 or 128 bytes, and are swizzled to
/// match.
inline CUtensorMap tensor_map(const Matrix& matrix, int box_rows, int box_columns) {
  static const auto encode = [] {
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    cuda::check(
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault),
        "cudaGetDriverEntryPoint");
#else
    cuda::check(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault),
                "cudaGetDriverEntryPoint");
#endif
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  const cuuint64_t sizes[2] = {static_cast<cuuint64_t>(matrix.columns), static_cast<cuuint64_t>(matrix.rows)};
  const cuuint64_t row_bytes = matrix.stride * sizeof(cuda::Bf16);
  const cuuint32_t box[2] = {static_cast<cuuint32_t>(box_columns), static_cast<cuuint32_t>(box_rows)};
  const cuuint32_t steps[2] = {1, 1};
  CUtensorMap map;
  const CUresult result = encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, matrix.data<void>(), sizes,
                                 &row_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                 box_columns == 64 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS)
    throw failure("cuTensorMapEncodeTiled failed with ", static_cast<int>(result), " for [", matrix.rows,
                  ", ", matrix.columns, "]");
  return map;
}

M3D_DEVICE_INLINE void load_box(uint32_t to, const CUtensorMap& from, int row, int column, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], "
      "[%4];" ::"r"(to),
      "l"(&from), "r"(column), "r"(row), "r"(done.address)
      : "memory");
}
/// Into both blocks of a pair, whose barriers each count the bytes.
M3D_DEVICE_INLINE void load_box_for_pair(uint32_t to, const CUtensorMap& from, int row, int column,
                                         Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], "
      "[%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&from), "r"(column), "r"(row), "r"(done.address), "h"(uint16_t{3})
      : "memory");
}
M3D_DEVICE_INLINE void store_box(const CUtensorMap& to, int row, int column, uint32_t from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&to),
               "r"(column), "r"(row), "r"(from)
               : "memory");
}
/// @{ Plain runs of bytes.
M3D_DEVICE_INLINE void load_bytes(uint32_t to, const void* from, int bytes, Barrier done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(done.address)
      : "memory");
}
M3D_DEVICE_INLINE void store_bytes(void* to, uint32_t from, int bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to), "r"(from), "r"(bytes)
               : "memory");
}
M3D_DEVICE_INLINE void add_floats(float* to, uint32_t from, int bytes) {
  asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(to),
               "r"(from), "r"(bytes)
               : "memory");
}
/// @}
/// Makes this thread's stores so far a group.
M3D_DEVICE_INLINE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
/// Until all but the last groups have read their shared memory.
template <int Pending>
M3D_DEVICE_INLINE void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

/// @{ A counter that orders the copy engine's stores among blocks. `pass_turn` first waits for this thread's.
M3D_DEVICE_INLINE void await_turn(const int* counter, int turn) {
  for (int seen = -1; seen != turn;)
    asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
  asm volatile("fence.proxy.async.global;" ::: "memory");
}
M3D_DEVICE_INLINE void pass_turn(int* counter, int next) {
  asm volatile(
      "cp.async.bulk.wait_group 0; fence.proxy.async.global; st.release.gpu.b32 [%0], %1;" ::"l"(counter),
      "r"(next)
      : "memory");
}
/// @}

/// A pointer for ordinary accesses.
template <class T>
M3D_DEVICE_INLINE T* shared_pointer(uint32_t address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

// The tensor cores. A warp has 16 rows of a result. Its lane l has the rows l / 4 and l / 4 + 8: elements 4 j
// and 4 j + 1 are the columns 8 j + 2 (l % 4) and the next in the first, and the two after them those of the
// second.

M3D_DEVICE_INLINE uint32_t pack(float first, float second) {
  uint32_t both = 0;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(second), "f"(first));
  return both;
}
M3D_DEVICE_INLINE float unpack(uint32_t both, int which) {
  return __uint_as_float(which == 0 ? both << 16 : both & 0xFFFF0000U);
}

/// @{ 16 x 16 elements in that order. Lane l names the row l % 16 of the eight columns l / 16.
M3D_DEVICE_INLINE void store_fragment(uint32_t to, const uint32_t* pairs) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(pairs[0]),
               "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
               : "memory");
}
M3D_DEVICE_INLINE void load_fragment(uint32_t* pairs, uint32_t from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(from)
               : "memory");
}
/// @}

/// A factor in shared memory, in rows of 64 swizzled elements.
class Factor {
 public:
  /// If its rows run across the summed dimension, `next_panel` is the bytes to the next 64 elements of a row.
  M3D_DEVICE_INLINE explicit Factor(uint32_t address, uint32_t next_panel = 0)
      : low_(next_panel << 12 | (address & 0x3FFFF) >> 4) {}

  /// The one that starts so many bytes later.
  M3D_DEVICE_INLINE Factor operator+(uint32_t bytes) const {
    Factor later = *this;
    later.low_ += bytes >> 4;
    return later;
  }
  M3D_DEVICE_INLINE uint64_t descriptor() const {
    constexpr uint64_t eight_rows = 1024 >> 4;
    constexpr uint64_t swizzle_128 = uint64_t{1} << 62;
    return swizzle_128 | eight_rows << 32 | low_;
  }

 private:
  uint32_t low_;
};

M3D_DEVICE_INLINE void start_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
M3D_DEVICE_INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
M3D_DEVICE_INLINE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}
/// Keeps the compiler from moving a use of these registers across the last such instruction.
template <int N>
M3D_DEVICE_INLINE void pin(float (&values)[N]) {
  M3D_UNROLL
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(values[i])::"memory");
}
template <int N>
M3D_DEVICE_INLINE void pin(uint32_t (&values)[N]) {
  M3D_UNROLL
  for (int i = 0; i < N; ++i) asm volatile("" : "+r"(values[i])::"memory");
}

#define M3D_8(at)                                                                                   \
  "+f"(d[at]), "+f"(d[at + 1]), "+f"(d[at + 2]), "+f"(d[at + 3]), "+f"(d[at + 4]), "+f"(d[at + 5]), \
      "+f"(d[at + 6]), "+f"(d[at + 7])
#define M3D_32(at) M3D_8(at), M3D_8(at + 8), M3D_8(at + 16), M3D_8(at + 24)
#define M3D_10(tens)                                                                                     \
  ", %" #tens "0, %" #tens "1, %" #tens "2, %" #tens "3, %" #tens "4, %" #tens "5, %" #tens "6, %" #tens \
  "7, %" #tens "8, %" #tens "9"
#define M3D_FIRST_30 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9" M3D_10(1) M3D_10(2)
#define M3D_FIRST_60 M3D_FIRST_30 M3D_10(3) M3D_10(4) M3D_10(5)
#define M3D_WGMMA(columns, adds)                                                                 \
  "{ .reg .pred adds; setp.ne.b32 adds, " adds ", 0; wgmma.mma_async.sync.aligned.m64n" #columns \
  "k16.f32.bf16.bf16 "

/// d [64, 2 N] = a [64, 16] b [16, 2 N], plus d if `adds`, by a warpgroup. A factor's rows in memory run
/// along the summed dimension, unless it is `Across`.
template <int AcrossA, int AcrossB, int N>
M3D_DEVICE_INLINE void multiply(float (&d)[N], Factor a, Factor b, bool adds) {
#define M3D_FACTORS "l"(a.descriptor()), "l"(b.descriptor()), "r"(int{adds}), "n"(AcrossA), "n"(AcrossB)
  if constexpr (N == 32) {
    asm volatile(M3D_WGMMA(64, "%34") "{" M3D_FIRST_30 ", %30, %31}, %32, %33, adds, 1, 1, %35, %36; }"
                 : M3D_32(0)
                 : M3D_FACTORS);
  } else if constexpr (N == 64) {
    asm volatile(M3D_WGMMA(128, "%66") "{" M3D_FIRST_60
                                       ", %60, %61, %62, %63}, %64, %65, adds, 1, 1, %67, %68; }"
                 : M3D_32(0), M3D_32(32)
                 : M3D_FACTORS);
  } else if constexpr (N == 128) {
    asm volatile(
        M3D_WGMMA(256, "%130") "{" M3D_FIRST_60 M3D_10(6) M3D_10(7) M3D_10(8) M3D_10(9) M3D_10(10) M3D_10(
            11) ", %120, %121, %122, %123, %124, %125, %126, %127}, %128, %129, adds, 1, 1, %131, %132; }"
        : M3D_32(0), M3D_32(32), M3D_32(64), M3D_32(96)
        : M3D_FACTORS);
  } else {
    static_assert(N == 96);
    asm volatile(M3D_WGMMA(192, "%98") "{" M3D_FIRST_60 M3D_10(6) M3D_10(7)
                     M3D_10(8) ", %90, %91, %92, %93, %94, %95}, %96, %97, adds, 1, 1, %99, %100; }"
                 : M3D_32(0), M3D_32(32), M3D_32(64)
                 : M3D_FACTORS);
  }
#undef M3D_FACTORS
}

/// d += a b, with `a` in registers, as packed pairs of a result's 16 columns.
template <int AcrossB, int N>
M3D_DEVICE_INLINE void multiply_add(float (&d)[N], const uint32_t* a, Factor b) {
#define M3D_FACTORS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.descriptor()), "n"(AcrossB)
  if constexpr (N == 32) {
    asm volatile(M3D_WGMMA(64, "1") "{" M3D_FIRST_30
                                    ", %30, %31}, {%32, %33, %34, %35}, %36, adds, 1, 1, %37; }"
                 : M3D_32(0)
                 : M3D_FACTORS);
  } else {
    static_assert(N == 64);
    asm volatile(M3D_WGMMA(128, "1") "{" M3D_FIRST_60
                                     ", %60, %61, %62, %63}, {%64, %65, %66, %67}, %68, adds, 1, 1, %69; }"
                 : M3D_32(0), M3D_32(32)
                 : M3D_FACTORS);
  }
#undef M3D_FACTORS
}

#undef M3D_8
#undef M3D_32
#undef M3D_10
#undef M3D_FIRST_30
#undef M3D_FIRST_60
#undef M3D_WGMMA

/// The current GPU's.
inline int multiprocessors() {
  int gpu = 0;
  int count = 0;
  cuda::check(cudaGetDevice(&gpu), "cudaGetDevice");
  cuda::check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, gpu), "cudaDeviceGetAttribute");
  return count;
}

/// Queues a kernel that needs more than 48 KiB of shared memory.
template <class Parameters>
void launch_large(void (*kernel)(Parameters), int blocks, int threads, int shared_bytes, cudaStream_t stream,
                  const Parameters& parameters) {
  cuda::check(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes + shared_slack),
      "cudaFuncSetAttribute");
  kernel<<<blocks, threads, shared_bytes + shared_slack, stream>>>(parameters);
  cuda::check(cudaGetLastError(), "launching a kernel");
}

}  // namespace m3d::cublas::hopper
