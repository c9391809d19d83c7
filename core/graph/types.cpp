#include "core/graph/types.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "core/base/sized.hpp"

namespace m3d::core {

m3d_type make_type(m3d_dtype dtype, std::span<const int64_t> shape) {
  // 64 TiB is beyond any device, and small enough that no sum of tensors overflows.
  constexpr double most_bytes = 0x1p46;
  if (shape.size() > M3D_MAX_RANK)
    throw failure("a tensor has {} dimensions, and the most is {}", shape.size(), M3D_MAX_RANK);
  m3d_type type{.size = sizeof(m3d_type), .dtype = dtype, .rank = static_cast<uint32_t>(shape.size())};
  std::ranges::copy(shape, type.shape);
  if (std::ranges::any_of(shape, [](int64_t length) { return length < 0; }) || M3D_DTYPE_BITS(dtype) == 0) {
    throw failure("there is no tensor of type {}", describe(type));
  }
  double bytes = M3D_DTYPE_BITS(dtype) / 8.0;
  for (const int64_t length : shape) bytes *= static_cast<double>(std::max<int64_t>(length, 1));
  if (bytes > most_bytes) {
    throw bad_input("the model is too large for memory: one tensor, {}, would take over 64 TiB",
                    describe(type));
  }
  return type;
}

m3d_type read_type(const m3d_type* given) {
  const m3d_type stated = read_sized(given, &m3d_type::reserved, "m3d_type");
  require_known(stated.reserved == 0, "a type's `reserved`", stated.reserved);
  m3d_type type = make_type(stated.dtype, shape_of(stated));
  type.count = stated.count;
  return type;
}

int64_t elements_of(const m3d_type& type) {
  return std::accumulate(type.shape, type.shape + type.rank, int64_t{1}, std::multiplies());
}

uint64_t bytes_of(const m3d_type& type) {
  return (static_cast<uint64_t>(elements_of(type)) * M3D_DTYPE_BITS(type.dtype) + 7) / 8;
}

bool same_type(const m3d_type& a, const m3d_type& b) {
  return a.dtype == b.dtype && std::ranges::equal(shape_of(a), shape_of(b));
}

bool is_integer(m3d_dtype dtype) { return dtype >> 16U == m3d_dtype{M3D_INT32} >> 16U; }

std::string dtype_name(m3d_dtype dtype) {
  if (is_integer(dtype)) return fmt::format("int{}", M3D_DTYPE_BITS(dtype));
  if (dtype >> 16U == m3d_dtype{M3D_FP32} >> 16U) return fmt::format("fp{}", M3D_DTYPE_BITS(dtype));
  return dtype == M3D_BF16 ? "bf16" : fmt::format("dtype {:#x}", dtype);
}

std::string describe(const m3d_type& type) {
  return fmt::format("{} [{}]", dtype_name(type.dtype), fmt::join(shape_of(type), ", "));
}

}  // namespace m3d::core
