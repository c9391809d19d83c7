// LayerNorm (Ba, Kiros and Hinton, 2016), and RMSNorm (Zhang and Sennrich, 2019), which has no mean and no
// bias.
#include <m3d/layer.hpp>

namespace {

template <bool Center>
class Norm {
 public:
  explicit Norm(const m3d::Context& context) : eps_(context["eps"].number()) {
    const int64_t width = context["width"].integer();
    gain_ = {context, "gain", M3D_ROLE_GAIN, {width}, m3d::ones()};
    if (Center && context["has_bias"].boolean()) bias_ = {context, "bias", M3D_ROLE_BIAS, {width}};
  }

  m3d::Value build(const m3d::Graph& graph, m3d::Value x) const {
    return graph.apply(M3D_OP_NORM, {x, gain_(graph), bias_(graph)}, {{"eps", eps_}, {"center", Center}});
  }

 private:
  double eps_;
  m3d::Parameter gain_;
  m3d::Parameter bias_;
};

}  // namespace

M3D_NORMALIZER("layernorm", Norm<true>);
M3D_NORMALIZER("rmsnorm", Norm<false>);
