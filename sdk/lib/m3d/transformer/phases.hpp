// The warm-up and the decay that schedules are made of, each over steps or over tokens.
#pragma once

#include <m3d/schedule.hpp>

namespace m3d::schedule {

/// A point of the run, counted in steps or in tokens.
struct Mark {
  double count = 0;
  bool in_tokens = false;

  /// How far the run has come before this step, and after it, in this mark's unit.
  double before(const m3d_progress& progress) const {
    return static_cast<double>(in_tokens ? progress.tokens : progress.step - 1);
  }
  double after(const m3d_progress& progress) const {
    return static_cast<double>(in_tokens ? progress.tokens + progress.step_tokens : progress.step);
  }
  bool passed(const m3d_progress& progress) const { return before(progress) >= count; }
};

/// Reads `warmup_steps` and `warmup_tokens`.
struct Warmup {
  explicit Warmup(const Context& context);

  /// The share of the peak rate: 1 from the warm-up's last step on.
  double share(const m3d_progress& progress) const {
    return end.passed(progress) ? 1 : std::min(1.0, end.after(progress) / end.count);
  }

  Mark end;
};

/// Reads those too, and `decay_steps`, `decay_tokens` and `min_lr`.
struct Phases {
  explicit Phases(const Context& context);

  Warmup warmup;
  Mark end;
  double floor;
};

/// The share of the way from the floor to the peak that is left, given the share of the decay that is done.
using Shape = double (*)(double done);
double linear(double done);
double cosine(double done);
double one_minus_root(double done);

/// A whole schedule: a warm-up, the peak, and a decay over the last `share` of the way to the end.
class Decay {
 public:
  Decay(const Context& context, Shape shape, double share = 1);

  double rate(const m3d_progress& progress, double peak) const;

 private:
  Phases phases_;
  Shape shape_;
  double start_;  ///< In the unit of the end.
};

}  // namespace m3d::schedule
