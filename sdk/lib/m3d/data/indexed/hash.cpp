#include <xxhash.h>

#include <m3d/data/indexed/hash.hpp>

namespace m3d::indexed {

uint64_t hash(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace m3d::indexed
