// Linear decay after a linear warm-up.
#include <m3d/transformer/phases.hpp>

namespace {

struct Linear : m3d::schedule::Decay {
  explicit Linear(const m3d::Context& context) : Decay(context, [](double done) { return 1 - done; }) {}
};

}  // namespace

M3D_SCHEDULE("linear", Linear);
