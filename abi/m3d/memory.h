/// @file
/// A host service that tells how much main memory the process may use. Since ABI 1.1.
#ifndef M3D_MEMORY_H
#define M3D_MEMORY_H

#include <m3d/base.h>

/// The versioned name of m3d_memory. Since ABI 1.1.
#define M3D_MEMORY "m3d.memory/1"

/// The least of the machine's memory, the limits of the process's control groups, and `ulimit -v`.
typedef struct m3d_memory {
  uint64_t size;  ///< Set by the host.
  /// [any thread] Measures now. `free_bytes` counts the caches that the kernel would give up.
  m3d_status (*limits)(uint64_t* total_bytes, uint64_t* free_bytes, const m3d_sink* sink);
} m3d_memory;

#endif
