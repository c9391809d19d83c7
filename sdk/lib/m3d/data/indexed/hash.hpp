// XXH3, the hash behind cache keys and fingerprints. Its values are stored, so it never changes.
#pragma once

#include <cstdint>
#include <string_view>

namespace m3d::indexed {

/// To hash several parts, pass each result as the next `seed`.
uint64_t hash(std::string_view bytes, uint64_t seed = 0);

}  // namespace m3d::indexed
