// Lion (Chen et al., 2023): steps by the sign of an interpolation of momentum and gradient.
#include <m3d/update_rule.hpp>

namespace {

template <class T>
class LionRule {
 public:
  static constexpr m3d::RuleInfo info{.states = 1, .attributes = {"beta1", "beta2", "weight_decay"}};

  M3D_FORMULA LionRule(m3d::Attributes given, m3d::UpdateStep step)
      : one_minus_beta1_(1 - given.number("beta1")),
        one_minus_beta2_(1 - given.number("beta2")),
        rate_(step.learning_rate),
        decay_(step.learning_rate * given.number("weight_decay")) {}

  M3D_FORMULA void operator()(T& weight, T gradient, T& momentum) const {
    const T blend = momentum + one_minus_beta1_ * (gradient - momentum);
    weight -= decay_ * weight + rate_ * (blend == 0 ? T(0) : std::copysign(T(1), blend));
    momentum += one_minus_beta2_ * (gradient - momentum);
  }

 private:
  T one_minus_beta1_, one_minus_beta2_, rate_, decay_;
};

class Lion {
 public:
  explicit Lion(const m3d::Context& context) : context_(context) {}

  void build(const m3d::Update& update) const {
    const std::vector<m3d::Option> betas = context_["betas"].list();
    for (const m3d::Trainable& parameter : update.parameters) {
      update.apply_rule("lion", parameter, {"momentum"},
                        {{"beta1", betas[0].number()},
                         {"beta2", betas[1].number()},
                         {"weight_decay", parameter.weight_decay(context_)}});
    }
  }

 private:
  m3d::Context context_;
};

}  // namespace

M3D_UPDATE_RULE("lion", LionRule);
M3D_OPTIMIZER("lion", Lion);
