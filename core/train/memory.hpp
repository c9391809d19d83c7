// All the memory that a rank takes, and whether it has so much.
#pragma once

#include "core/train/setup.hpp"

namespace m3d::core {

/// A rank's bytes in main memory, besides those of Plan::memory.
struct HostMemory {
  uint64_t offloaded = 0;
  uint64_t batches = 0;   ///< The samples of this step, of the next and of a validation, with its results.
  uint64_t snapshot = 0;  ///< The copy that is saved in the background. 0 if there is no need, or no room.
};

HostMemory host_memory(const Setup& setup, const Plan& plan);
/// On the device. If its memory is main memory, the buffers include the batches and the snapshot.
MemoryUse device_memory(const Setup& setup, const Plan& plan);
/// Why `setup.plan` does not fit the memory that is free now, with advice. Empty if it fits.
std::string memory_shortage(const Setup& setup);

}  // namespace m3d::core
