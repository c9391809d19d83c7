// m3d's own product for the gradient of a small weight on Hopper, in bf16. Its tiles alone would not fill the
// GPU, so the rows are divided into slices (split-K), each of which gives a term. The sums for a bias's
// gradient come at no cost.
#pragma once

#include <algorithm>

#include "../matrix.hpp"

namespace m3d::cublas::hopper {

/// How such a product is sliced. It does not depend on the GPU, so neither does the order of the sums.
struct WeightGradient {
  static constexpr int tile = 256;  ///< The rows and the columns of a pair of blocks.
  static constexpr int step = 64;
  static constexpr int pairs = 66;

  static bool takes(const Product& product) {
    const auto is_factor = [](const Matrix& matrix) {
      return matrix.dtype == M3D_BF16 && matrix.columns % granule == 0 && matrix.stride % granule == 0 &&
             matrix.rows < 1 << 30;
    };
    const Matrix& result = product.result;
    return is_factor(product.left) && is_factor(product.right) && product.left.transposed &&
           !product.right.transposed && result.dtype == M3D_FP32 && result.batch == 1 &&
           result.stride == result.columns && product.sum && !product.bias && product.factor == 1 &&
           product.sum_factor == 1 && product.depth() >= 1024 &&
           result.rows * result.columns <= pairs * tile * tile;
  }

  /// Takes the number of slices with the least time, in cycles as measured on an H100.
  explicit WeightGradient(const Product& product)
      : down(round_up(product.result.rows, tile) / tile),
        across(round_up(product.result.columns, tile) / tile),
        steps(round_up(product.depth(), step) / step) {
    constexpr int64_t step_cycles = 1024;
    constexpr int64_t store_cycles = 3000;
    constexpr int64_t add_cycles = 175;
    const auto cycles = [&](int64_t count) {
      const int64_t tasks = down * across * count;
      return round_up(tasks, pairs) / pairs * (steps * step_cycles / count + store_cycles) +
             tasks * add_cycles;
    };
    for (int64_t count = 2; count <= std::min<int64_t>(steps, pairs); ++count) {
      if (cycles(count) < cycles(slices)) slices = count;
    }
  }

  int64_t down, across, steps;
  int64_t slices = 1;
};

/// Queues left * right. Each row of `terms`, [slices, the result's elements], gets a term of it. Those of
/// `sums`, [slices * across, the result's rows], if given, get the terms of Epilogue::left_sums.
void multiply_in_slices(const Product& product, const Matrix& terms, const std::optional<Matrix>& sums,
                        cudaStream_t stream);

}  // namespace m3d::cublas::hopper
