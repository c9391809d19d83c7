// A linear map and its gradients, shared among the host's threads.
#pragma once

#include <array>
#include <m3d/threads.hpp>

#include "library.hpp"

namespace m3d::openblas {

/// The rows and columns of the result that a task owns. A task sums over the entire depth, and its shape does
/// not depend on the threads, so neither do the bits.
inline constexpr int64_t tile = 256;

/// c = bias + sum + a b. `sum` is like c, and may be c itself. Either may be null.
template <class T>
void multiply(const Threads& threads, const Product<T>& whole, const T* bias, const T* sum) {
  const int64_t across = (whole.columns + tile - 1) / tile;
  threads.parallel_for((whole.rows + tile - 1) / tile * across, [&](int64_t index, int /*worker*/) {
    const int64_t row = index / across * tile;
    const int64_t column = index % across * tile;
    const Product<T> part{std::min(tile, whole.rows - row),
                          std::min(tile, whole.columns - column),
                          whole.depth,
                          whole.a.from(row, 0),
                          whole.b.from(0, column),
                          whole.c + row * whole.c_stride + column,
                          whole.c_stride};
    for (int64_t i = 0; i < part.rows; ++i) {
      T* start = part.c + i * part.c_stride;
      if (sum == nullptr) {
        std::fill_n(start, part.columns, T{0});
      } else if (sum != whole.c) {
        std::copy_n(sum + (start - whole.c), part.columns, start);
      }
      if (bias == nullptr) continue;
#pragma omp simd
      for (int64_t j = 0; j < part.columns; ++j) start[j] += bias[column + j];
    }
    if (part.depth > 0) Library::instance().multiply(part);
  });
}

/// For x [rows, in], w [out, in] and y [rows, out]. A bias, a sum or a weight's gradient may be null.
template <class T>
struct LinearMap {
  const Threads& threads;
  int64_t rows, out, in;

  /// y = x w' + bias + sum.
  void forward(const T* x, const T* w, const T* bias, const T* sum, T* y) const {
    multiply<T>(threads, {rows, out, in, {x, in}, Factor<T>{w, in}.transpose(), y, out}, bias, sum);
  }

  /// dx = dy w + sum.
  void input_gradient(const T* dy, const T* w, const T* sum, T* dx) const {
    multiply<T>(threads, {rows, in, out, {dy, out}, {w, in}, dx, in}, nullptr, sum);
  }

  /// dw += dy' x, and dbias += the rows of dy.
  void weight_gradients(const T* dy, const T* x, T* dw, T* dbias) const {
    if (dw != nullptr)
      multiply<T>(threads, {out, in, rows, Factor<T>{dy, out}.transpose(), {x, in}, dw, in}, nullptr, dw);
    if (dbias == nullptr) return;
    threads.parallel_ranges(out, tile, [&](int64_t begin, int64_t end) {
      std::array<double, tile> sums{};
      for (int64_t row = 0; row < rows; ++row) {
#pragma omp simd
        for (int64_t j = begin; j < end; ++j) sums[j - begin] += dy[row * out + j];
      }
      for (int64_t j = begin; j < end; ++j) dbias[j] = static_cast<T>(dbias[j] + sums[j - begin]);
    });
  }
};

}  // namespace m3d::openblas
