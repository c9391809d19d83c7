// Many products in one launch of CUTLASS, whose sizes only the GPU knows.
#pragma once

#include <m3d/cuda.hpp>

namespace m3d::grouped {

/// Of row-major matrices in 16 bits. Only a weight's gradient has a result and a sum in fp32.
enum class Kind : uint8_t {
  forward,     ///< The right factor is stored transposed.
  input_grad,  ///< Neither is.
  weight_grad  ///< The left one is.
};

/// Every width and stride must be a multiple of this.
inline constexpr int granule = 8;

/// result = left right + sum for each of `count`, as arrays in GPU memory. One with no rows is left out.
struct Products {
  struct Size {
    int rows, columns, depth;
  };
  enum Operand : uint8_t { left, right, sum, result, operands };

  int count;
  Size* sizes;
  void** matrices[operands];
  int64_t* strides[operands];
};

/// `adds` says whether the sums are read.
void multiply(Kind kind, m3d_dtype dtype, const Products& products, bool adds, cudaStream_t stream);

}  // namespace m3d::grouped
