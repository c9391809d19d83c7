// A constant learning rate after a linear warm-up.
#include <m3d/transformer/phases.hpp>

namespace {

class Constant {
 public:
  explicit Constant(const m3d::Context& context) : warmup_(context) {}

  double rate(const m3d_progress& progress, double peak) const { return peak * warmup_.fraction(progress); }

 private:
  m3d::schedule::Warmup warmup_;
};

}  // namespace

M3D_SCHEDULE("constant", Constant);
