// Row-major matrices in GPU memory, and the products of them that cuBLASLt is asked for.
#pragma once

#include <compare>
#include <m3d/cuda.hpp>
#include <m3d/strides.hpp>
#include <optional>

namespace m3d::cublas {

/// The tensor cores are fastest if every row's length and stride is a multiple of this many elements.
inline constexpr int64_t granule = 8;

/// @{ The types of a product's factors after quantization. No tensor has them.
inline constexpr m3d_dtype e4m3 = 0x7E0008;
inline constexpr m3d_dtype e5m2 = 0x7F0008;
/// @}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}
constexpr int64_t bytes_of(m3d_dtype dtype) { return M3D_DTYPE_BITS(dtype) / 8; }

/// A batch of matrices as they are stored. Strides are in elements.
struct Layout {
  m3d_dtype dtype;
  int64_t rows, columns, stride;
  int64_t batch = 1, batch_stride = 0;
  bool transposed = false;  ///< It takes part in a product as its transpose.

  auto operator<=>(const Layout&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// The address is a number, because a dry run slices matrices that have no memory yet.
struct Matrix : Layout {
  uintptr_t address;

  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  Matrix some_rows(int64_t first, int64_t count) const {
    Matrix part = *this;
    part.address += first * stride * bytes_of(dtype);
    part.rows = count;
    return part;
  }
  Matrix some_columns(int64_t first, int64_t count) const {
    Matrix part = *this;
    part.address += first * bytes_of(dtype);
    part.columns = count;
    return part;
  }
  Matrix transpose() const {
    Matrix result = *this;
    result.transposed = !transposed;
    return result;
  }
};

/// A tensor's rows, up to their bound.
inline Matrix matrix_of(Tensor tensor) {
  const int64_t width = tensor.width();
  const int64_t stride = row_stride(tensor);
  return {{tensor.dtype(), cuda::rows(tensor).bound, width, stride},
          reinterpret_cast<uintptr_t>(tensor.data<void>())};
}
inline std::optional<Matrix> optional_matrix_of(Tensor tensor) {
  return tensor ? std::optional(matrix_of(tensor)) : std::nullopt;
}

/// What a product does besides. GELU is its tanh form, and `extra` has the result's shape unless that is
/// said.
enum class Epilogue : uint8_t {
  none,
  gelu,          ///< It applies GELU last. `extra`, if given, gets GELU's input.
  gelu_slope,    ///< It multiplies the result by GELU's slope at `extra`.
  swiglu,        ///< SwiGLU of it and left * up.right. `extra` and up.values, if given, get those two.
  swiglu_slope,  ///< It is the gradient of SwiGLU at `extra` and up.values, and becomes those of the two.
  left_sums      ///< `extra`, one row of the result's type, gets the sum of each row of a transposed `left`.
};

/// The operands of a gate's factor.
struct Up {
  std::optional<Matrix> right, values, result;
};

/// result = factor * left * right + sum_factor * sum + bias, with fp32 sums. The result has the operands'
/// type or fp32.
struct Product {
  Matrix result, left, right;
  std::optional<Matrix> sum;  ///< Laid out like the result, which it may be. With a transposed `left`, it is.
  std::optional<Matrix> bias;  ///< One row of the result's type.
  float factor = 1;
  Epilogue epilogue = Epilogue::none;
  std::optional<Matrix> extra{};
  Up up{};
  float sum_factor = 1;
  std::optional<Matrix> scales{};  ///< With fp8 factors: two rows of fp32, which multiply `left` and `right`.

  int64_t depth() const { return left.transposed ? left.rows : left.columns; }
  /// Calls `visit` with each of the matrices.
  template <class Visit>
  void for_each_matrix(const Visit& visit) {
    for (Matrix* matrix : {&result, &left, &right}) visit(*matrix);
    for (std::optional<Matrix>* matrix : {&sum, &bias, &extra, &up.right, &up.values, &up.result, &scales}) {
      if (*matrix) visit(**matrix);
    }
  }
};

/// All that decides how a product may be done.
struct Form {
  explicit Form(const Product& product)
      : result(static_cast<const Layout&>(product.result)),
        left(static_cast<const Layout&>(product.left)),
        right(static_cast<const Layout&>(product.right)),
        epilogue(product.epilogue),
        has_sum(product.sum),
        has_bias(product.bias),
        extra_stride(product.extra ? product.extra->stride : 0) {}

  auto operator<=>(const Form&) const = default;  // NOLINT(modernize-use-nullptr)

  Layout result, left, right;
  Epilogue epilogue;
  bool has_sum, has_bias;
  int64_t extra_stride;
};

}  // namespace m3d::cublas
