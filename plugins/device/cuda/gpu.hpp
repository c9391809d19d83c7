// Finding a GPU, and its peak rates.
#pragma once

#include <cstdint>
#include <string>

namespace m3d::cuda {

struct Gpu {
  int index;
  std::string description;
  uint64_t memory_bytes;
  double peak_flops;  ///< Of dense 16-bit matrix products with fp32 sums, or 0 for an unknown kind.
  double peak_bytes_per_second;
};

/// The GPU of this rank of the node. Declines, with the reason, if there is none that will do.
Gpu find_gpu(int64_t local_rank);

}  // namespace m3d::cuda
