// Loops over rows, for kernels whose one source serves the CPU and a GPU.
#pragma once

#include <m3d/formula_kernels.hpp>

#include "ops.hpp"

namespace m3d::moe {

#if defined(M3D_CUDA_FORMULAS)
#define M3D_INDEPENDENT
inline constexpr bool on_gpu = true;

/// A row's work is serial, so each gets a thread, and small blocks spread even a few over the GPU.
inline constexpr int row_threads = 64;

template <class Body>
__global__ void rows_kernel(Body body, int64_t rows) {
  if (cuda::grid_thread() < rows) body(cuda::grid_thread());
}
#else
inline constexpr bool on_gpu = false;
#endif

template <class T>
class RowKernel : public FormulaKernel<T> {
 public:
  using FormulaKernel<T>::FormulaKernel;

 protected:
  /// Calls `body(row)` for each row, which touches about `work` elements.
  template <class Body>
  void for_rows(const Launch& launch, int64_t rows, [[maybe_unused]] int64_t work, const Body& body) const {
#if defined(M3D_CUDA_FORMULAS)
    cuda::launch(rows_kernel<Body>, {cuda::blocks_for(rows, row_threads), row_threads}, launch, body, rows);
#else
    constexpr int64_t task_elements = 32768;
    launch.threads().parallel_ranges(rows, task_elements / (work + 1) + 1, [&](int64_t begin, int64_t end) {
      const Body local = body;
      for (int64_t row = begin; row < end; ++row) local(row);
    });
#endif
  }
};

}  // namespace m3d::moe
