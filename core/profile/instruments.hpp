// Timestamps in a stream's order, and named ranges (such as NVTX) for the device's own tools.
#pragma once

#include <m3d/instruments.h>

#include <chrono>

#include "core/execute/runtime.hpp"

namespace m3d::core {

/// Queued work points into it, so it must outlive the runtime's streams. The device must outlive it.
class Instruments {
 public:
  explicit Instruments(Runtime& runtime);
  Instruments(const Instruments&) = delete;
  Instruments& operator=(const Instruments&) = delete;
  ~Instruments();

  bool has_clock() const { return table_ != nullptr || device_.table<m3d_device>().run != nullptr; }
  /// Prepares so many timestamps, so that making them costs less.
  void reserve(std::size_t timestamps);
  /// Queues a reading of the clock, and returns its number.
  std::size_t timestamp(Runtime::Stream stream);
  /// Makes the first timestamp, waits until it is reached, and returns when that was on the host's clock.
  std::chrono::steady_clock::time_point first_timestamp();
  /// Each timestamp's seconds after the first, once all are reached. They then count from 0 again.
  std::vector<double> take_times();

  bool has_ranges() const { return table_ != nullptr && table_->open_range != nullptr; }
  void open_range(const std::string& name) const { table_->open_range(device_.self(), name.c_str()); }
  void close_range() const { table_->close_range(device_.self()); }

 private:
  Runtime& runtime_;
  const Component& device_;
  const m3d_instruments* table_;
  std::vector<Runtime::Stream> streams_;                        ///< Of each timestamp.
  std::vector<m3d_event*> events_;                              ///< With a table.
  std::deque<std::chrono::steady_clock::time_point> readings_;  ///< Without one.
};

}  // namespace m3d::core
