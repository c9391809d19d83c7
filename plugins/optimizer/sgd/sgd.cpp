// SGD with optional momentum, as in torch.optim.SGD.
#include <m3d/update_rule.hpp>

namespace {

template <class T>
class Plain {
 public:
  static constexpr m3d::RuleInfo info{.attributes = {"weight_decay"}};

  M3D_FORMULA Plain(m3d::Attributes given, m3d::UpdateStep step)
      : rate_(step.learning_rate), decay_(given.number("weight_decay")) {}

  M3D_FORMULA void operator()(T& weight, T gradient) const { weight -= rate_ * (gradient + decay_ * weight); }

 private:
  T rate_, decay_;
};

/// The velocity sums gradients, not steps, so a change of the rate takes effect at once.
template <class T>
class WithMomentum {
 public:
  static constexpr m3d::RuleInfo info{.states = 1, .attributes = {"momentum", "nesterov", "weight_decay"}};

  M3D_FORMULA WithMomentum(m3d::Attributes given, m3d::UpdateStep step)
      : momentum_(given.number("momentum")),
        decay_(given.number("weight_decay")),
        along_gradient_(given.boolean("nesterov") ? step.learning_rate : 0),
        along_velocity_(step.learning_rate * (given.boolean("nesterov") ? given.number("momentum") : 1)) {}

  M3D_FORMULA void operator()(T& weight, T gradient, T& velocity) const {
    gradient += decay_ * weight;
    velocity = momentum_ * velocity + gradient;
    weight -= along_gradient_ * gradient + along_velocity_ * velocity;
  }

 private:
  T momentum_, decay_, along_gradient_, along_velocity_;
};

class Sgd {
 public:
  explicit Sgd(const m3d::Context& context)
      : context_(context), momentum_(context["momentum"].number()), nesterov_(context["nesterov"].boolean()) {
    if (nesterov_ && momentum_ == 0) throw context["nesterov"].error("needs a momentum above 0, such as 0.9");
  }

  void build(const m3d::Update& update) const {
    for (const m3d::Trainable& parameter : update.parameters) {
      const m3d::Attribute decay{"weight_decay", parameter.weight_decay(context_)};
      if (momentum_ == 0) {
        update.apply_rule("sgd", parameter, {}, {decay});
      } else {
        update.apply_rule("sgd_momentum", parameter, {"momentum"},
                          {{"momentum", momentum_}, {"nesterov", nesterov_}, decay});
      }
    }
  }

 private:
  m3d::Context context_;
  double momentum_;
  bool nesterov_;
};

}  // namespace

M3D_UPDATE_RULE("sgd", Plain);
M3D_UPDATE_RULE("sgd_momentum", WithMomentum);
M3D_OPTIMIZER("sgd", Sgd);
