// Follows one rank through one step, and says what each of its streams did when.
#pragma once

#include <m3d/profiler.h>

#include "core/execute/engine.hpp"
#include "core/profile/instruments.hpp"

namespace m3d::core {

/// Its texts live as long as the recorder, and the engine's programs.
struct Timeline {
  std::vector<m3d_span> passes;
  std::vector<m3d_span> spans;
  double seconds = 0;
};

/// Moves all of a timeline by so many seconds.
void delay(Timeline& timeline, double seconds);

/// An update's collectives start by waiting for the stages that are still in their passes, which is part
/// of the pipeline's bubble. This makes a wait of what lies before `drained`.
void split_off_bubble(Timeline& timeline, double drained);

/// See m3d_rank_profile::totals. The time between the main stream's spans makes it up to `step_seconds`.
std::vector<m3d_span> totals_of(const Timeline& timeline, double step_seconds);

/// A rank's profile with its lists and their texts, as bytes.
std::string pack(const m3d_rank_profile& profile);

/// The reverse, on a rank of the same program. The result points into `packed` and `spans`.
m3d_rank_profile unpack(const std::string& packed, std::vector<m3d_span>& spans);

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
  using Job = Runtime::Job;

  struct Entry {
    Job job;
    std::size_t start = 0;  ///< A timestamp, as is the next.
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
  std::optional<PipelineAction> action_;  ///< None in the update.
  bool in_pass_ = false;
  std::vector<m3d_span> passes_;
  std::deque<Entry> entries_;
  std::deque<std::string> texts_;
};

}  // namespace m3d::core
