// Dynamic loss scaling, which keeps fp16 gradients from underflowing.
#pragma once

#include <algorithm>

#include "core/config/options.hpp"

namespace m3d::core {

struct LossScaleState {
  double value = 1;
  int64_t clean_steps = 0;  ///< Since the last overflow or doubling.
  int64_t overflows = 0;    ///< Since the last doubling.
};

/// Megatron-LM's rule. Outside fp16 the scale stays at 1.
class LossScaling {
 public:
  LossScaling(const Options::LossScale& options, bool fp16) : dynamic_(fp16), options_(options) {}

  bool dynamic() const { return dynamic_; }
  LossScaleState initial() const { return {dynamic_ ? options_.initial : 1}; }

  void after_clean_step(LossScaleState& state) const {
    if (dynamic_ && ++state.clean_steps >= options_.window) state = {2 * state.value};
  }

  /// Returns false if scaling cannot be the cure, because the scale is already 1.
  bool after_overflow(LossScaleState& state) const {
    if (state.value <= 1) return false;
    state.clean_steps = 0;
    if (++state.overflows >= options_.hysteresis) state.value = std::max(state.value / 2, 1.0);
    return true;
  }

 private:
  bool dynamic_;
  Options::LossScale options_;
};

}  // namespace m3d::core
