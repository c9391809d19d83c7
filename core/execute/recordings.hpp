// Passes that a device has captured, so that each is queued with one call.
#pragma once

#include <map>

#include "core/plan/program.hpp"

namespace m3d::core {

class Recordings {
 public:
  explicit Recordings(const Component& device) : device_(device) {}
  Recordings(const Recordings&) = delete;
  Recordings& operator=(const Recordings&) = delete;
  ~Recordings() { clear(); }

  /// Queues a pass that works in `stash`. Returns false if the caller must queue it instead: if it has
  /// anything but kernels, if the device captures nothing, and the first time, when libraries load their
  /// code. `launch` queues one kernel.
  bool replay(std::span<const std::unique_ptr<Launch>> pass, const std::byte* stash, m3d_stream* stream,
              m3d_work* launch);
  /// Call this when programs get other memory, or end.
  void clear();

 private:
  struct Entry {
    bool settled = false;
    m3d_recording* recording = nullptr;
  };

  const Component& device_;
  std::map<std::pair<const Launch*, const std::byte*>, Entry> entries_;
};

}  // namespace m3d::core
