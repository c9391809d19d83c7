// Helpers for m3d_type.
#pragma once

#include <m3d/graph.h>
#include <m3d/tensor.h>

#include <span>
#include <string>

namespace m3d::core {

/// A type. One with a negative length, or with too many dimensions or bytes, throws.
m3d_type make_type(m3d_dtype dtype, std::span<const int64_t> shape = {});

inline std::span<const int64_t> shape_of(const m3d_type& type) { return {type.shape, type.rank}; }
inline m3d_type type_of(const m3d_tensor& tensor) {
  return make_type(tensor.dtype, {tensor.shape, tensor.rank});
}
/// A checked copy of a type from a plugin.
m3d_type read_type(const m3d_type* given);

int64_t elements_of(const m3d_type& type);
uint64_t bytes_of(const m3d_type& type);
bool same_type(const m3d_type& a, const m3d_type& b);
bool is_integer(m3d_dtype dtype);
/// The dtype in which sums of this one are kept: fp32 for the narrower floats, else itself.
inline m3d_dtype wide(m3d_dtype dtype) {
  return !is_integer(dtype) && M3D_DTYPE_BITS(dtype) < 32 ? m3d_dtype{M3D_FP32} : dtype;
}

/// "fp32".
std::string dtype_name(m3d_dtype dtype);
/// "fp32 [8, 256]".
std::string describe(const m3d_type& type);

}  // namespace m3d::core
