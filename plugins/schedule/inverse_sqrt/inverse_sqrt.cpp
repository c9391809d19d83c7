// The inverse square root schedule of Vaswani et al., 2017, scaled so that its peak is optimizer.lr.
#include <cmath>
#include <m3d/transformer/phases.hpp>

namespace {

class InverseSqrt {
 public:
  explicit InverseSqrt(const m3d::Context& context) : phases_(context) {}

  double rate(const m3d_progress& progress, double peak) const {
    if (!phases_.warmup.end.passed(progress)) return peak * phases_.warmup.fraction(progress);
    if (phases_.end.passed(progress)) return phases_.min_lr;
    const m3d::schedule::Milestone top =
        phases_.warmup.end.count > 0 ? phases_.warmup.end : m3d::schedule::Milestone{1, false};
    return std::max(phases_.min_lr, peak * std::sqrt(top.count / top.after(progress)));
  }

 private:
  m3d::schedule::Phases phases_;
};

}  // namespace

M3D_SCHEDULE("inverse_sqrt", InverseSqrt);
