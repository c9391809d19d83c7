// The table of types, and the loops that convert between them.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <m3d/error.hpp>
#include <m3d/half.hpp>
#include <m3d/support/weights/dtype.hpp>

namespace m3d::weights {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::array<Dtype, 6> dtypes{{{M3D_FP32, "fp32", "float32", "F32"},
                                       {M3D_BF16, "bf16", "bfloat16", "BF16"},
                                       {M3D_FP16, "fp16", "float16", "F16"},
                                       {M3D_FP64, "fp64", "float64", "F64"},
                                       {M3D_INT32, "int32", "int32", "I32"},
                                       {M3D_INT64, "int64", "int64", "I64"}}};

/// Calls `body` with a zero of the C++ type of a floating-point dtype.
template <class Body>
auto with_float_type(m3d_dtype dtype, const Body& body) {
  if (dtype == M3D_FP64) return body(0.0);
  if (dtype == M3D_FP32) return body(0.0F);
  if (dtype == M3D_FP16) return body(Half<10>(0));
  if (dtype == M3D_BF16) return body(Half<7>(0));
  throw failure("the dtype ", dtype, " is not a floating-point type");
}

template <class T>
double load_element(const void* array, std::size_t index) {
  T element(0);
  std::memcpy(&element, static_cast<const char*>(array) + index * sizeof(T), sizeof(T));
  return static_cast<double>(element);
}

}  // namespace

const Dtype* find_dtype(m3d_dtype id) {
  const auto* found = std::ranges::find(dtypes, id, &Dtype::id);
  return found != dtypes.end() ? found : nullptr;
}

const Dtype* find_dtype(std::string_view name) {
  const auto* found = std::ranges::find_if(dtypes, [&](const Dtype& type) {
    return name == type.safetensors || name == type.name || name == type.torch;
  });
  return found != dtypes.end() ? found : nullptr;
}

const Dtype* find_float_dtype(std::string_view name) {
  const Dtype* found = find_dtype(name);
  return found == nullptr || found->id == M3D_INT32 || found->id == M3D_INT64 ? nullptr : found;
}

void convert(const void* from, m3d_dtype from_dtype, void* to, m3d_dtype to_dtype, std::size_t count,
             std::size_t stride) {
  with_float_type(from_dtype, [=]<class From>(From /*zero*/) {
    with_float_type(to_dtype, [=]<class To>(To /*zero*/) {
      for (std::size_t i = 0; i < count; ++i) {
        const auto element = static_cast<To>(load_element<From>(from, i * stride));
        std::memcpy(static_cast<char*>(to) + i * sizeof(To), &element, sizeof(To));
      }
    });
  });
}

bool all_finite(std::string_view bytes, m3d_dtype dtype) {
  return with_float_type(dtype, [bytes]<class T>(T /*zero*/) {
    for (std::size_t i = 0; i < bytes.size() / sizeof(T); ++i) {
      if (!std::isfinite(load_element<T>(bytes.data(), i))) return false;
    }
    return true;
  });
}

}  // namespace m3d::weights
