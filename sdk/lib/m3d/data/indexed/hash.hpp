// The hash behind cache keys and fingerprints. Its values are stored, so it never changes.
#pragma once

#include <xxhash.h>

#include <cstdint>
#include <string_view>

namespace m3d::indexed {

/// To hash several parts, pass each result as the next `seed`.
inline uint64_t hash(std::string_view bytes, uint64_t seed = 0) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace m3d::indexed
