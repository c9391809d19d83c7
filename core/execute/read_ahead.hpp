// Reads the next batch on another thread while this one trains.
#pragma once

#include <condition_variable>
#include <optional>

#include "core/execute/batch.hpp"

namespace m3d::core {

/// Two batches take turns: one is being filled while the other is in use.
class ReadAhead {
 public:
  explicit ReadAhead(const Setup& setup) : first_(setup), second_(setup) {}
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;
  ~ReadAhead();

  /// Starts on a batch. This reuses the memory of the batch before the one last taken.
  void request(const BatchRequest& request);
  /// Waits for the requested batch. If reading it failed, this throws.
  const Batch& take();

 private:
  void work();

  Batch first_;
  Batch second_;
  Batch* filling_ = &first_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<BatchRequest> pending_;
  std::exception_ptr error_;
  bool stopping_ = false;
  std::thread thread_{[this] { work(); }};
};

}  // namespace m3d::core
