// The types of stored tensors: their names, and the conversion of arrays between them.
#pragma once

#include <m3d/tensor.h>

#include <cstddef>
#include <string_view>

namespace m3d::weights {

/// A type, with its names in m3d, PyTorch and safetensors.
struct Dtype {
  m3d_dtype id;
  std::string_view name;
  std::string_view torch;
  std::string_view safetensors;

  std::size_t bytes() const { return M3D_DTYPE_BITS(id) / 8; }
};

/// @{ Null if there is no such type. Any of its three names finds it.
const Dtype* find_dtype(m3d_dtype id);
const Dtype* find_dtype(std::string_view name);
const Dtype* find_float_dtype(std::string_view name);
/// @}

/// Converts `count` elements between floating-point types, rounding once, to nearest even. `stride` counts
/// elements of `from`. Neither array need be aligned.
void convert(const void* from, m3d_dtype from_dtype, void* to, m3d_dtype to_dtype, std::size_t count,
             std::size_t stride = 1);

/// For elements of a floating-point type.
bool all_finite(std::string_view bytes, m3d_dtype dtype);

}  // namespace m3d::weights
