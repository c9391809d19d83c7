// Checksums through the xxHash library.
#include <fmt/core.h>
#include <xxhash.h>

#include <m3d/support/checkpoint/checksum.hpp>

namespace m3d::checkpoint {

uint64_t checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

RunningChecksum::RunningChecksum() : state_(XXH3_createState(), XXH3_freeState) {
  if (XXH3_64bits_reset(state_.get()) != XXH_OK) throw std::bad_alloc();
}

void RunningChecksum::add(std::string_view bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

uint64_t RunningChecksum::value() const { return XXH3_64bits_digest(state_.get()); }

std::string hexadecimal(uint64_t value) { return fmt::format("{:016x}", value); }

}  // namespace m3d::checkpoint
