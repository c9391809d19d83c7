// Small kernels over a matrix's rows.
#pragma once

#include "provider.hpp"

namespace m3d::cublas {

/// Which rows of a matrix hold data: it starts at the row `first` of a tensor with `rows` of them.
struct Live {
  cuda::Extent rows;
  int64_t first = 0;

  __host__ __device__ int64_t count() const { return rows.get() - first; }
};

/// to = from, with zeros in the rows that are not live.
void copy_rows(const Work& work, const Matrix& from, const Matrix& to, const Live& live);

/// to = from + sum, where `from` is fp32 scratch memory. `sum` is laid out like `to`, which it may be.
/// `factors`, if given, has one for each row of `from`.
void round_rows(const Work& work, const Matrix& from, const std::optional<Matrix>& factors,
                const std::optional<Matrix>& sum, const Matrix& to);

/// Adds the live rows to `total`, one row of fp32, in an order that depends only on the shape.
void add_rows(const Work& work, const Matrix& from, const Matrix& total, const Live& live);
/// The same for a few long rows of fp32 scratch memory.
void add_terms(const Work& work, const Matrix& from, const Matrix& total);
/// Like add_rows, for all rows, in place of what `total` held.
void sum_rows(const Work& work, const Matrix& from, const Matrix& total);

/// A product's activation as a pass of its own, which writes its results. `first` has its plain product, and
/// may be its result. `second` has the factor's, if the epilogue is SwiGLU.
void apply_epilogue(const Work& work, const Product& product, const Matrix& first, const Matrix& second);

}  // namespace m3d::cublas
