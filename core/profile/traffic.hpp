// How many bytes a kernel moves.
#pragma once

#include "core/graph/types.hpp"
#include "core/plan/program.hpp"

namespace m3d::core {

/// Each operand once, and twice if it is changed in place. Caches and scratch memory are not counted.
inline double bytes_moved(const Launch& launch) {
  double bytes = 0;
  for (uint32_t port = 0; port < launch.ports.size(); ++port) {
    const m3d_tensor* tensor = launch.ports[port];
    if (tensor == nullptr) continue;
    const uint64_t size = bytes_of(make_type(tensor->dtype, {tensor->shape, tensor->rank}));
    bytes += static_cast<double>(size) * (launch.node.updates(port) ? 2 : 1);
  }
  return bytes;
}

}  // namespace m3d::core
