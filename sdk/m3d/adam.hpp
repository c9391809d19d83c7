// Adam's moments (Kingma and Ba, 2015), which several optimizers build on.
#pragma once

#include <m3d/update_rule.hpp>

namespace m3d::adam {

/// The state and attributes of a rule that uses Moments.
constexpr RuleInfo rule_info(RuleStage stage = RuleStage::whole) {
  return {.states = 2, .attributes = {"beta1", "beta2", "eps", "weight_decay"}, .stage = stage};
}

/// Updates the two moments, and gives Adam's direction times a factor.
template <class T>
class Moments {
 public:
  M3D_FORMULA Moments(Attributes given, UpdateStep step, double factor)
      : forget1_(1 - given.number("beta1")),
        forget2_(1 - given.number("beta2")),
        eps_(given.number("eps")),
        factor_(factor / (1 - std::pow(given.number("beta1"), step.number))),
        unbias2_(1 / std::sqrt(1 - std::pow(given.number("beta2"), step.number))) {}

  M3D_FORMULA T operator()(T gradient, T& first, T& second) const {
    first += forget1_ * (gradient - first);
    second += forget2_ * (gradient * gradient - second);
    return factor_ * first / (std::sqrt(second) * unbias2_ + eps_);
  }

 private:
  T forget1_, forget2_, eps_, factor_, unbias2_;
};

/// Applies such a rule, with the options `betas`, `eps` and `weight_decay`.
inline Value apply(const char* op, const Context& context, const Update& update, const Trainable& parameter) {
  const std::vector<Option> betas = context["betas"].list();
  return update.apply_rule(op, parameter, {"first_moment", "second_moment"},
                           {{"beta1", betas[0].number()},
                            {"beta2", betas[1].number()},
                            {"eps", context["eps"].number()},
                            {"weight_decay", parameter.weight_decay(context)}});
}

/// An optimizer that applies one such rule to every parameter.
template <detail::Name Op>
class Optimizer {
 public:
  explicit Optimizer(const Context& context) : context_(context) {}

  void build(const Update& update) const {
    for (const Trainable& parameter : update.parameters) apply(Op.text, context_, update, parameter);
  }

 private:
  Context context_;
};

}  // namespace m3d::adam
