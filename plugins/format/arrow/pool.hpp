// The memory that Arrow reads into.
#pragma once

#include <arrow/memory_pool.h>

namespace m3d::tables {

/// Plain malloc. Arrow's default pool takes 50 MB at its first use, and its system pool calls posix_memalign,
/// whose freed blocks glibc reuses badly, so that memory creeps up over a long file.
arrow::MemoryPool* malloc_pool();

}  // namespace m3d::tables
