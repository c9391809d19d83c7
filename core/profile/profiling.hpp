// Runs a rank's profilers: asks them before each step, measures what they want, and merges all ranks'.
#pragma once

#include "core/profile/recorder.hpp"
#include "core/train/trainer.hpp"

namespace m3d::core {

/// It must outlive the trainer, whose streams may still hold its work after a failure.
class Profiling {
 public:
  /// Hooks into the trainer's steps.
  Profiling(Setup& setup, World& world, Trainer& trainer);
  Profiling(const Profiling&) = delete;
  Profiling& operator=(const Profiling&) = delete;

 private:
  void before_step(int64_t step);
  void after_update(int64_t step);
  /// Puts the timeline on all ranks' common clock, and returns the step's seconds.
  double align(Timeline& timeline);
  m3d_rank_profile describe_rank() const;
  void report(int64_t step, double seconds, const std::vector<std::string>& packed);

  Setup& setup_;
  World& world_;
  Trainer& trainer_;
  Instruments instruments_;
  int64_t first_step_;
  double ready_;  ///< On the host's clock, as is the next.
  double started_ = 0;
  int64_t tokens_ = 0;           ///< Before this step.
  m3d_profile_wants wants_ = 0;  ///< On this rank.
  /// How many ranks want something of this step for each profiler, and then how many want it timed.
  std::vector<int64_t> votes_;
  std::optional<Recorder> recorder_;
};

}  // namespace m3d::core
