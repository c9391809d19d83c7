#include <m3d/transformer/phases.hpp>

namespace {

struct Cosine : m3d::schedule::Decay {
  explicit Cosine(const m3d::Context& context) : Decay(context, m3d::schedule::cosine) {}
};

}  // namespace

M3D_SCHEDULE("cosine", Cosine);
