#include <cmath>
#include <m3d/transformer/phases.hpp>

namespace {

/// The schedule of Vaswani et al., 2017, scaled so that its peak is optimizer.lr.
class InverseSqrt {
 public:
  explicit InverseSqrt(const m3d::Context& context) : phases_(context) {}

  double rate(const m3d_progress& progress, double peak) const {
    if (!phases_.warmup.end.passed(progress)) return peak * phases_.warmup.share(progress);
    if (phases_.end.passed(progress)) return phases_.floor;
    const m3d::schedule::Mark top =
        phases_.warmup.end.count > 0 ? phases_.warmup.end : m3d::schedule::Mark{1, false};
    return std::max(phases_.floor, peak * std::sqrt(top.count / top.after(progress)));
  }

 private:
  m3d::schedule::Phases phases_;
};

}  // namespace

M3D_SCHEDULE("inverse_sqrt", InverseSqrt);
