// m3d's own bf16 product for Hopper, which has the epilogues that cuBLASLt lacks or runs slowly. Only
// products.cu has Hopper's instructions, so the tests' emulator runs the rest of the plugin.
#pragma once

#include "../matrix.hpp"

namespace m3d::cublas::hopper {

/// Later GPUs lack these instructions too.
inline constexpr int capability = 90;
inline constexpr int tile_columns = 192;

constexpr int64_t tiles_of(int64_t columns) { return (columns + tile_columns - 1) / tile_columns; }

/// Whether it has the product's epilogue and layout.
inline bool takes(Product product) {
  const bool forward = product.epilogue == Epilogue::gelu || product.epilogue == Epilogue::swiglu;
  const bool backward =
      product.epilogue == Epilogue::gelu_slope || product.epilogue == Epilogue::swiglu_slope;
  bool fits = (forward || backward) && product.right.transposed == forward && !product.left.transposed &&
              !product.sum;
  product.for_each_matrix([&](const Matrix& matrix) {
    fits = fits && matrix.dtype == M3D_BF16 && matrix.batch == 1 && matrix.stride % granule == 0 &&
           matrix.columns % granule == 0 && matrix.rows < 1 << 30;
  });
  return fits;
}

/// Queues a product that it takes.
void multiply(const Product& product, cudaStream_t stream);

/// What a product needs to store exp(result - reference) for a reference of each row.
struct Exponentials {
  /// A larger result would take a row's sum, or its reciprocal times a small gradient, out of bf16's range.
  static constexpr float largest_excess = 40;

  float* references;
  float* excesses;  ///< Zeros. A row gets its largest result less its reference, if that is too large.
  float* sums;      ///< [tiles_of(columns), rows]: of each tile's exponentials, before they are rounded.
  int* overflowed;  ///< 0. It is set if any row has an excess.
};

/// Queues such a product, whose `right` is transposed. `again` adds the excesses to the references, and does
/// nothing unless there are any.
void multiply(const Product& product, const Exponentials& rows, bool again, cudaStream_t stream);

}  // namespace m3d::cublas::hopper
