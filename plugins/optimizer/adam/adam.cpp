// Adam and AdamW, which differ only in where weight decay enters. m3d/adam.hpp has the moments.
#include <m3d/adam.hpp>

namespace {

/// Adam (Kingma and Ba, 2015): an L2 penalty is added to the gradient, and so passes through the moments.
template <class T>
class Adam {
 public:
  static constexpr m3d::RuleInfo info = m3d::adam::rule_info();

  M3D_FORMULA Adam(m3d::Attributes given, m3d::UpdateStep step)
      : moments_(given, step, step.learning_rate), decay_(given.number("weight_decay")) {}

  M3D_FORMULA void operator()(T& weight, T gradient, T& first, T& second) const {
    weight -= moments_(gradient + decay_ * weight, first, second);
  }

 private:
  m3d::adam::Moments<T> moments_;
  T decay_;
};

/// AdamW (Loshchilov and Hutter, 2019): weight decay is decoupled from the moments.
template <class T>
class AdamW {
 public:
  static constexpr m3d::RuleInfo info = m3d::adam::rule_info();

  M3D_FORMULA AdamW(m3d::Attributes given, m3d::UpdateStep step)
      : moments_(given, step, step.learning_rate),
        decay_(step.learning_rate * given.number("weight_decay")) {}

  M3D_FORMULA void operator()(T& weight, T gradient, T& first, T& second) const {
    weight -= decay_ * weight + moments_(gradient, first, second);
  }

 private:
  m3d::adam::Moments<T> moments_;
  T decay_;
};

template <bool Decoupled>
class Optimizer {
 public:
  explicit Optimizer(const m3d::Context& context) : context_(context) {}

  void build(const m3d::Update& update) const {
    for (const m3d::Trainable& parameter : update.parameters)
      m3d::adam::apply(Decoupled ? "adamw" : "adam", context_, update, parameter);
  }

 private:
  m3d::Context context_;
};

}  // namespace

M3D_UPDATE_RULE("adam", Adam);
M3D_UPDATE_RULE("adamw", AdamW);
M3D_OPTIMIZER("adam", Optimizer<false>);
M3D_OPTIMIZER("adamw", Optimizer<true>);
