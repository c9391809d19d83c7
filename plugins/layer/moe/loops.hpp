// Loops over rows, for kernels whose one source serves the CPU and a GPU.
#pragma once

#include <m3d/formula_kernels.hpp>

#include "ops.hpp"

#if defined(M3D_CUDA_FORMULAS)
#define M3D_INDEPENDENT
#endif

namespace m3d::moe {

#if defined(M3D_CUDA_FORMULAS)
inline constexpr bool on_gpu = true;
#else
inline constexpr bool on_gpu = false;
#endif

/// Makes a body for runs of columns into one for single elements.
template <class Body>
struct ByElement {
  Body body;
  int64_t width;
  M3D_FORMULA void operator()(int64_t i) const { body(i / width, i % width, i % width + 1); }
};

#if defined(M3D_CUDA_FORMULAS)
/// A row's work is serial, so each gets a thread, and small blocks spread even a few over the GPU.
inline constexpr int row_threads = 64;

template <class Body>
__global__ void rows_kernel(Body body, int64_t rows) {
  if (cuda::grid_thread() < rows) body(cuda::grid_thread());
}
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

  /// Calls `body(row, first, end)` for runs of columns that cover each row. On a GPU they are single
  /// elements, so that neighbouring threads touch neighbouring memory.
  template <class Body>
  void for_runs(const Launch& launch, int64_t rows, int64_t width, const Body& body) const {
#if defined(M3D_CUDA_FORMULAS)
    this->for_each(launch, rows * width, ByElement<Body>{body, width});
#else
    for_rows(launch, rows, width, [body, width](int64_t row) { body(row, 0, width); });
#endif
  }
};

}  // namespace m3d::moe
