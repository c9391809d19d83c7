// How a checkpoint records that its run's documents lack the start tokens that its tokenizer adds.
#pragma once

#include <cstdint>

namespace m3d::checkpoint {

/// A key of m3d_cursor, whose count is then 1. The index lists it in hexadecimal, under `sources`.
inline constexpr uint64_t no_start_tokens_key = 0x756e6672616d6564;

}  // namespace m3d::checkpoint
