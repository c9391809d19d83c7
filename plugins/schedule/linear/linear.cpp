#include <m3d/transformer/phases.hpp>

namespace {

struct Linear : m3d::schedule::Decay {
  explicit Linear(const m3d::Context& context) : Decay(context, m3d::schedule::linear) {}
};

}  // namespace

M3D_SCHEDULE("linear", Linear);
