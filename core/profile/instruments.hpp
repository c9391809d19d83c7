// Telling the time in a stream's order, and naming work for the device's own tools.
#pragma once

#include <m3d/instruments.h>

#include <chrono>

#include "core/execute/machine.hpp"

namespace m3d::core {

/// Queued work points into it, so it must outlive the machine's streams. The device must outlive it.
class Instruments {
 public:
  explicit Instruments(Machine& machine);
  Instruments(const Instruments&) = delete;
  Instruments& operator=(const Instruments&) = delete;
  ~Instruments();

  bool has_clock() const { return table_ != nullptr || device_.table<m3d_device>().run != nullptr; }
  /// Prepares so many marks, so that making them costs less.
  void reserve(std::size_t marks);
  /// Queues a reading of the clock, and returns its number.
  std::size_t mark(Machine::Stream stream);
  /// Makes the first mark, waits until it is reached, and returns when that was on the host's clock.
  std::chrono::steady_clock::time_point mark_start();
  /// Each mark's seconds after the first, once all are reached. Marks then count from 0 again.
  std::vector<double> take_times();

  bool has_ranges() const { return table_ != nullptr && table_->open_range != nullptr; }
  void open_range(const std::string& name) const { table_->open_range(device_.self(), name.c_str()); }
  void close_range() const { table_->close_range(device_.self()); }

 private:
  Machine& machine_;
  const Component& device_;
  const m3d_instruments* table_;
  std::vector<Machine::Stream> streams_;                        ///< Of each mark.
  std::vector<m3d_event*> events_;                              ///< With a table.
  std::deque<std::chrono::steady_clock::time_point> readings_;  ///< Without one.
};

}  // namespace m3d::core
