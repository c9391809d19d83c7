// The processor time and main memory that this process may use.
//
// Containers and batch schedulers put limits on the process's control group or on any above it, under cgroup
// v1, v2 or both. `root` is the folder that holds proc and sys.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace m3d::os {

struct CpuQuota {
  std::string group;  ///< The same for all processes of a node that share the quota, in any container.
  double cores;
};

std::vector<CpuQuota> cpu_quotas(const std::string& root = "");

/// The cores in the process's affinity mask.
int allowed_cores();

struct MemoryLimits {
  uint64_t total;
  uint64_t free;  ///< Counting the caches that the kernel would give up.
};

/// The least of the machine's memory, the control groups' limits and `ulimit -v`.
MemoryLimits memory_limits(const std::string& root = "");

/// The most main memory that this process has had.
uint64_t peak_resident_bytes();

}  // namespace m3d::os
