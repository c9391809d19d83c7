#include <m3d/transformer/phases.hpp>

namespace {

m3d::schedule::Shape shape_named(const std::string& name) {
  if (name == "cosine") return m3d::schedule::cosine;
  return name == "sqrt" ? m3d::schedule::one_minus_root : m3d::schedule::linear;
}

struct WarmupStableDecay : m3d::schedule::Decay {
  explicit WarmupStableDecay(const m3d::Context& context)
      : Decay(context, shape_named(context["shape"].text()), context["cooldown"].number()) {}
};

}  // namespace

M3D_SCHEDULE("wsd", WarmupStableDecay);
