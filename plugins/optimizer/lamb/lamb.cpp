// LAMB (You et al., 2020): AdamW's direction, scaled by each tensor's trust ratio.

#include <m3d/adam.hpp>

namespace {

template <class T>
class Direction {
 public:
  static constexpr m3d::RuleInfo info = m3d::adam::rule_info(m3d::RuleStage::direction);

  M3D_FORMULA Direction(m3d::Attributes given, m3d::UpdateStep step)
      : moments_(given, step, 1), decay_(given.number("weight_decay")) {}

  M3D_FORMULA T operator()(T weight, T gradient, T& first, T& second) const {
    return moments_(gradient, first, second) + decay_ * weight;
  }

 private:
  m3d::adam::Moments<T> moments_;
  T decay_;
};

/// Its scalars are the sums of squares of the weight and of the direction.
template <class T>
class TrustedStep {
 public:
  static constexpr m3d::RuleInfo info{.stage = m3d::RuleStage::descent, .scalars = 2};

  M3D_FORMULA TrustedStep(m3d::Attributes /*given*/, m3d::UpdateStep step)
      : rate_(step.learning_rate * trust_ratio(step.scalars[0], step.scalars[1])) {}

  M3D_FORMULA void operator()(T& weight, T direction) const { weight -= rate_ * direction; }

 private:
  M3D_FORMULA static double trust_ratio(double weight_squares, double direction_squares) {
    return weight_squares == 0 || direction_squares == 0 ? 1 : std::sqrt(weight_squares / direction_squares);
  }

  T rate_;
};

class Lamb {
 public:
  explicit Lamb(const m3d::Context& context) : context_(context) {}

  void build(const m3d::Update& update) const {
    for (const m3d::Trainable& parameter : update.parameters) {
      // A bias starts at 0, so steps in proportion to its norm would hold it there.
      if (!parameter.decays()) {
        m3d::adam::apply("adamw", context_, update, parameter);
        continue;
      }
      const m3d::Value direction = m3d::adam::apply("lamb_direction", context_, update, parameter);
      update.descend("lamb", parameter, direction,
                     {update.sum_of_squares(parameter.weight), update.sum_of_squares(direction)}, {});
    }
  }

 private:
  m3d::Context context_;
};

}  // namespace

M3D_UPDATE_RULE("lamb_direction", Direction);
M3D_UPDATE_RULE("lamb", TrustedStep);
M3D_OPTIMIZER("lamb", Lamb);
