#include <m3d/adam.hpp>

namespace {

/// Adam, with an L2 penalty that passes through the moments.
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

}  // namespace

M3D_UPDATE_RULE("adam", Adam);
M3D_OPTIMIZER("adam", m3d::adam::Optimizer<"adam">);
