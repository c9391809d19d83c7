// The key under which a checkpoint records that the run's documents lack the tokenizer's start tokens.
#pragma once

#include <cstdint>

namespace m3d::samples {

/// A key of m3d_cursor, whose count is then 1.
inline constexpr uint64_t unframed_key = 0x756e6672616d6564;
/// The same key among the `sources` of a checkpoint's index.
inline constexpr const char* unframed_source = "756e6672616d6564";

}  // namespace m3d::samples
