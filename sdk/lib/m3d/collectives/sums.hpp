// The arithmetic of a reduction.
#pragma once

#include <m3d/tensor.h>

#include <cstddef>
#include <span>

namespace m3d::collectives {

bool can_sum(m3d_dtype dtype);

/// Adds two or more arrays from left to right. `to` may be one of them. 16-bit types are added in
/// fp32 and rounded once, and integers wrap.
void sum(m3d_dtype dtype, std::span<const std::byte* const> terms, std::byte* to, int64_t count);

}  // namespace m3d::collectives
