// A timeout, on a clock that stands still while the process is suspended.
#pragma once

#include <chrono>

namespace m3d::collectives {

/// No system clock leaves out the time after SIGSTOP or in a frozen cgroup, so no wait may block for its
/// entire timeout. It blocks for a `tick` at a time instead, and asks whether the deadline has passed.
class Deadline {
 public:
  /// The clock's resolution. A deadline passes up to two ticks late, and never early.
  static constexpr std::chrono::milliseconds tick{50};

  /// After the process has run for `seconds` more. Only the first in a process allocates.
  explicit Deadline(double seconds);

  bool passed() const;

 private:
  double end_;
};

}  // namespace m3d::collectives
