// Root mean square normalization (Zhang and Sennrich, 2019).
#include <m3d/layer.hpp>

namespace {

class RmsNorm {
 public:
  explicit RmsNorm(const m3d::Context& context)
      : eps_(context["eps"].number()),
        gain_(context, "gain", M3D_ROLE_GAIN, {context["width"].integer()}, m3d::ones()) {}

  m3d::Value build(const m3d::Graph& graph, m3d::Value x) const {
    return graph.apply(M3D_OP_NORM, {x, gain_(graph)}, {{"eps", eps_}});
  }

 private:
  double eps_;
  m3d::Parameter gain_;
};

}  // namespace

M3D_NORMALIZER("rmsnorm", RmsNorm);
