// Floating-point tensors in host memory, as the bytes of any of the four dtypes.
#pragma once

#include <m3d/tensor.h>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace m3d::core {

/// Rounds to nearest even. The way to 16 bits leads through fp32, as it does for a master weight.
void encode(std::span<const double> values, m3d_dtype dtype, std::byte* to);
/// Between fp32, fp16 and bf16.
std::string converted(std::string_view bytes, m3d_dtype from, m3d_dtype to);
bool all_finite(std::string_view bytes, m3d_dtype dtype);

}  // namespace m3d::core
