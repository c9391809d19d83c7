// Cosine annealing (Loshchilov and Hutter, 2017) after a linear warm-up, without restarts.
#include <cmath>
#include <m3d/transformer/phases.hpp>
#include <numbers>

namespace {

double half_cosine(double done) { return (1 + std::cos(std::numbers::pi * done)) / 2; }

struct Cosine : m3d::schedule::Decay {
  explicit Cosine(const m3d::Context& context) : Decay(context, half_cosine) {}
};

}  // namespace

M3D_SCHEDULE("cosine", Cosine);
