/// @file
/// The phases of a learning-rate schedule: a warm-up and a decay, each over steps or over tokens.
///
///     struct Quadratic : m3d::schedule::Decay {
///       explicit Quadratic(const m3d::Context& context)
///           : Decay(context, [](double done) { return (1 - done) * (1 - done); }) {}
///     };
///     M3D_SCHEDULE("quadratic", Quadratic);
#pragma once

#include <m3d/schedule.hpp>

/// Parts of learning-rate schedules, in the library m3d::transformer.
namespace m3d::schedule {

/// A point of the run.
struct Milestone {
  double count = 0;        ///< From the start of the run.
  bool in_tokens = false;  ///< Otherwise it is in steps.

  /// The run's progress before this step, in this milestone's unit.
  double before(const m3d_progress& progress) const {
    return static_cast<double>(in_tokens ? progress.tokens : progress.step - 1);
  }
  /// The same after this step.
  double after(const m3d_progress& progress) const {
    return static_cast<double>(in_tokens ? progress.tokens + progress.step_tokens : progress.step);
  }
  /// Whether the run reached it before this step.
  bool passed(const m3d_progress& progress) const { return before(progress) >= count; }
};

/// A linear warm-up.
struct Warmup {
  explicit Warmup(const Context& context);  ///< Reads `warmup_steps` and `warmup_tokens`.

  /// The fraction of the peak rate: 1 from the warm-up's last step on.
  double fraction(const m3d_progress& progress) const {
    return end.passed(progress) ? 1 : std::min(1.0, end.after(progress) / end.count);
  }

  Milestone end;  ///< Where the peak is reached.
};

/// A warm-up, and the end of a decay.
struct Phases {
  /// Reads the options of Warmup, and `decay_steps`, `decay_tokens` and `min_lr`.
  explicit Phases(const Context& context);

  Warmup warmup;  ///< The first phase.
  Milestone end;  ///< Of the decay.
  double min_lr;  ///< The rate from there on.
};

/// Maps the fraction of a decay that is done to a height from 1, at the peak, to 0, at `min_lr`.
using Shape = double (*)(double done);

/// A complete schedule: a warm-up, the peak rate, and a decay.
class Decay {
 public:
  /// Reads the options of Phases. The decay takes the last `fraction` of the way to their end.
  Decay(const Context& context, Shape shape, double fraction = 1);

  double rate(const m3d_progress& progress, double peak) const;  ///< See m3d_schedule::rate.

 private:
  Phases phases_;
  Shape shape_;
  double start_;  ///< In the unit of the end.
};

}  // namespace m3d::schedule
