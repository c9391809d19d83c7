// XXH3-64, the checksum of a checkpoint's files.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace m3d::checkpoint {

uint64_t checksum(std::string_view bytes);

/// The checksum of bytes that come in chunks.
class RunningChecksum {
 public:
  RunningChecksum();
  void add(std::string_view bytes);
  uint64_t value() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

/// Sixteen digits.
std::string hexadecimal(uint64_t value);

}  // namespace m3d::checkpoint
