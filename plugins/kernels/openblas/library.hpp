// OpenBLAS, with no threads of its own.
#pragma once

#include <cblas.h>

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <tuple>
#include <type_traits>

namespace m3d::openblas {

/// A row-major matrix with `stride` elements between its rows in memory, or the transpose of that.
template <class T>
struct Factor {
  const T* data;
  int64_t stride;
  bool transposed = false;

  Factor transpose() const { return {data, stride, !transposed}; }
  Factor from(int64_t row, int64_t column) const {
    return {data + (transposed ? column * stride + row : row * stride + column), stride, transposed};
  }
};

/// c [rows, columns] += a [rows, depth] b [depth, columns].
template <class T>
struct Product {
  int64_t rows, columns, depth;
  Factor<T> a, b;
  T* c;
  int64_t c_stride;
};

/// The usual build of OpenBLAS starts a thread for each core while it is being loaded, before any call could
/// stop it. So it is loaded here, and not by the linker.
class Library {
 public:
  /// Its buffers belong to the process, so ranks that are threads must share one. If it cannot be used, the
  /// error's text is a clause that can follow "which".
  static Library& instance();

  /// Computes on the calling thread alone. Any thread may call it, and waits if `most_callers` are inside.
  template <class T>
  void multiply(const Product<T>& p) {
    const auto form = [](const Factor<T>& factor) { return factor.transposed ? CblasTrans : CblasNoTrans; };
    const auto narrow = [](int64_t size) { return static_cast<blasint>(size); };
    enter();
    std::get<Gemm<T>>(gemms_)(CblasRowMajor, form(p.a), form(p.b), narrow(p.rows), narrow(p.columns),
                              narrow(p.depth), 1, p.a.data, narrow(p.a.stride), p.b.data, narrow(p.b.stride),
                              1, p.c, narrow(p.c_stride));
    leave();
  }
  int most_callers() const { return most_callers_; }

 private:
  Library();
  /// A thread calls the library between these two.
  void enter();
  void leave();

  template <class T>
  using Gemm = std::conditional_t<std::is_same_v<T, float>, decltype(&cblas_sgemm), decltype(&cblas_dgemm)>;

  std::tuple<Gemm<float>, Gemm<double>> gemms_;
  void (*set_openmp_threads_)(int) = nullptr;  ///< Only for a build with OpenMP.
  int most_callers_ = 1;

  std::mutex mutex_;
  std::condition_variable left_;
  int callers_ = 0;
};

}  // namespace m3d::openblas
