// Warm-up, stable, decay (Hu et al., 2024): the peak rate is held until a final cooldown.
#include <cmath>
#include <m3d/transformer/phases.hpp>
#include <numbers>

namespace {

m3d::schedule::Shape shape_named(const std::string& name) {
  if (name == "cosine") return [](double done) { return (1 + std::cos(std::numbers::pi * done)) / 2; };
  if (name == "sqrt") return [](double done) { return 1 - std::sqrt(done); };
  return [](double done) { return 1 - done; };
}

struct WarmupStableDecay : m3d::schedule::Decay {
  explicit WarmupStableDecay(const m3d::Context& context)
      : Decay(context, shape_named(context["shape"].text()), context["cooldown"].number()) {}
};

}  // namespace

M3D_SCHEDULE("wsd", WarmupStableDecay);
