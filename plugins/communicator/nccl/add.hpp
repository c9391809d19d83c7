// Addition on the GPU, for M3D_REDUCE_SCATTER_ADD.
#pragma once

#include <m3d/kernels.hpp>

namespace m3d::nccl {

/// Queues `to += from`, for any dtype of tensor.h. Integers wrap.
void add(m3d_dtype dtype, const void* from, void* to, int64_t count, const Launch& launch);

}  // namespace m3d::nccl
