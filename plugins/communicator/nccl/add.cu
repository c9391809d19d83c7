// The kernel that adds a reduce-scatter's result to an accumulated gradient.
#include <m3d/cuda_kernel.hpp>

#include "add.hpp"

namespace m3d::nccl {
namespace {

template <class T>
__global__ void add_kernel(const T* from, T* to, int64_t count) {
  constexpr int n = 16 / sizeof(T);
  using Sum = std::conditional_t<sizeof(T) == 2, float, T>;
  cuda::for_each_pack<n>(count, [&](int64_t at, int64_t left) {
    const cuda::Pack<T, n> terms = cuda::load<n>(from + at, left);
    cuda::Pack<T, n> sums = cuda::load<n>(to + at, left);
    M3D_UNROLL
    for (int i = 0; i < n; ++i)
      sums.set(i, static_cast<T>(static_cast<Sum>(sums.get(i)) + static_cast<Sum>(terms.get(i))));
    cuda::store(to + at, left, sums);
  });
}

}  // namespace

void add(m3d_dtype dtype, const void* from, void* to, int64_t count, const Launch& launch) {
  const auto in = [&]<class T>(T) {
    cuda::launch(add_kernel<T>, cuda::pack_grid<16 / sizeof(T)>(count), launch, static_cast<const T*>(from),
                 static_cast<T*>(to), count);
  };
  if (dtype == M3D_FP64) return in(double());
  if (dtype == M3D_INT64) return in(uint64_t());
  if (dtype == M3D_INT32) return in(uint32_t());
  cuda::with_type(dtype, in);
}

}  // namespace m3d::nccl
