// The three products of a linear layer, with x [rows, in], w [out, in] and y [rows, out].
//
// An `out` such as 50257 would keep a whole product off the fastest kernels, even with aligned strides. So
// each is done in two slices: a multiple of 64 outputs, and the few that are left.
#pragma once

#include "rows.hpp"

namespace m3d::cublas {

/// y = x w' + bias.
void project(const Work& work, const Matrix& x, const Matrix& w, const std::optional<Matrix>& bias,
             const Matrix& y);

/// dx = dy w + sum. `factors`, if given, has one in fp32 for each row of the product.
void project_back(Work work, const Matrix& dy, const Matrix& w, const std::optional<Matrix>& sum,
                  const Matrix& dx, const std::optional<Matrix>& factors = std::nullopt);

/// dw += dy' x. If `live` is given, the other rows of x hold garbage, and those of dy zeros.
void add_weight_gradient(Work work, const Matrix& dy, Matrix x, const Matrix& dw,
                         const std::optional<Live>& live);

/// dw += dy' x, and the sums of dy's columns, as one row of fp32 scratch memory.
Matrix add_weight_gradient_and_sum(Work& work, const Matrix& dy, const Matrix& x, const Matrix& dw);

/// Declines an operand, if it is there, that is not laid out like another, as a `sum` must be like the
/// result.
void require_alike(Tensor sum, Tensor result);

/// Declines a node with the attribute `fp8` (see ops.h) that the tensor cores cannot take. `widths` are its
/// weights' two sizes.
void require_fp8_fit(const Call& call, const Provider& provider, std::initializer_list<int64_t> widths);

/// Multiplies, in fp8 if the op asks for that. `left_type` is for the left factor then, and the right is
/// E4M3.
void multiply_as_asked(Work work, Product product, m3d_dtype left_type);

/// Whether so many outputs miss the tensor cores' alignment, and are enough for that to matter.
inline bool is_awkward(int64_t out) { return out % granule != 0 && out > 256; }

/// Calls `body(work, first, chunk)` for each run of y's rows, with scratch memory of its shape.
template <class Body>
void for_each_chunk(Work work, const Layout& y, const Body& body) {
  constexpr int64_t tile_rows = 256;
  constexpr int64_t cache_line = 128;
  const int64_t most = work.chunk_bytes() / (y.columns * bytes_of(y.dtype));
  const int64_t size = chunk_size(y.rows, most, most >= tile_rows ? tile_rows : granule);
  const Matrix chunk = work.scratch(y.dtype, size, y.columns, 1, cache_line / bytes_of(y.dtype));
  for (int64_t first = 0; first < y.rows; first += size)
    body(work, first, chunk.some_rows(0, std::min(size, y.rows - first)));
}

}  // namespace m3d::cublas
