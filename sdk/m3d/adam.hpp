/// @file
/// Adam's moments (Kingma and Ba, 2015), on which AdamW, LAMB and Muon build.
#pragma once

#include <m3d/update_rule.hpp>

/// The parts of Adam, for update rules.
namespace m3d::adam {

/// The state and attributes of a rule that uses Moments.
constexpr RuleInfo rule_info(RuleStage stage = RuleStage::whole) {
  return {.states = 2, .attributes = {"beta1", "beta2", "eps", "weight_decay"}, .stage = stage};
}

/// Updates the two moments, and gives Adam's direction times a factor.
template <class T>
class Moments {
 public:
  /// For one step, with its bias corrections.
  M3D_FORMULA Moments(Attributes given, UpdateStep step, double factor)
      : one_minus_beta1_(1 - given.number("beta1")),
        one_minus_beta2_(1 - given.number("beta2")),
        eps_(given.number("eps")),
        factor_(factor / (1 - std::pow(given.number("beta1"), step.number))),
        bias_correction2_(1 / std::sqrt(1 - std::pow(given.number("beta2"), step.number))) {}

  /// For one element, whose moments it updates in place.
  M3D_FORMULA T operator()(T gradient, T& first, T& second) const {
    first += one_minus_beta1_ * (gradient - first);
    second += one_minus_beta2_ * (gradient * gradient - second);
    return factor_ * first / (std::sqrt(second) * bias_correction2_ + eps_);
  }

 private:
  T one_minus_beta1_, one_minus_beta2_, eps_, factor_, bias_correction2_;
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

}  // namespace m3d::adam
