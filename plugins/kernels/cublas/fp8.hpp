// Products whose factors are first rounded to 8 bits, with current scaling. See the attribute `fp8` in ops.h.
#pragma once

#include "provider.hpp"

namespace m3d::cublas {

/// Declines a node with that attribute that the tensor cores cannot take. `widths` are its weights' two
/// sizes.
void require_fp8_fit(const Call& call, const Provider& provider, std::initializer_list<int64_t> widths);

/// Multiplies, in fp8 if the op asks for that. `left_type` is for the left factor then, and the right is
/// E4M3.
void multiply_as_asked(Work work, Product product, m3d_dtype left_type);

}  // namespace m3d::cublas
