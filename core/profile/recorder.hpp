// Follows one rank through one step, and says what each of its streams did when.
#pragma once

#include <m3d/profiler.h>

#include <chrono>

#include "core/execute/engine.hpp"
#include "core/profile/instruments.hpp"

namespace m3d::core {

/// Its texts live as long as the recorder, and the engine's programs.
struct Timeline {
  std::vector<m3d_span> passes;
  std::vector<m3d_span> spans;
  double seconds = 0;
};

class Recorder {
 public:
  /// Does what can be done ahead of the step. Unless it is `timed` or has `ranges`, it records nothing.
  Recorder(const Setup& setup, Engine& engine, Instruments& instruments, int64_t step, bool timed,
           bool ranges);

  /// Starts the step's clock, and returns its zero on the host's.
  std::chrono::steady_clock::time_point start();
  /// Ends the step. Only a `detailed` timeline has the spans' operands.
  Timeline finish(bool detailed);

 private:
  using Job = Machine::Job;

  struct Entry {
    Job job;
    std::size_t start = 0;  ///< A mark, as is the next.
    std::size_t end = 0;
    std::ptrdiff_t pass = -1;
  };

  void observe(const Job& job, bool queued);
  void begin_pass(const Program& program);
  void join_pass(const Node& node);
  void close_pass();
  /// All but its times and its operands.
  m3d_span describe(const Job& job) const;

  const Setup& setup_;
  Engine& engine_;
  Instruments& instruments_;
  bool timed_;
  bool ranges_;
  int64_t step_;
  std::map<const Launch*, const Parameter*> updated_;  ///< What each of the update's works on.
  std::size_t next_tick_ = 0;
  std::optional<PipelineAction> turn_;  ///< None in the update.
  bool in_pass_ = false;
  std::vector<m3d_span> passes_;
  std::deque<Entry> entries_;
  std::deque<std::string> texts_;
};

}  // namespace m3d::core
