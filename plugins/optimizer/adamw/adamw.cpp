#include <m3d/adam.hpp>

namespace {

/// AdamW (Loshchilov and Hutter, 2019).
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

}  // namespace

M3D_UPDATE_RULE("adamw", AdamW);
M3D_OPTIMIZER("adamw", m3d::adam::Optimizer<"adamw">);
