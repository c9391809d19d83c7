// The rate and the warm-up of a run that starts from trained weights and sets no `optimizer.lr`. A rate that
// suits random weights would undo much of what those have learned.
#pragma once

#include <optional>

#include "core/config/setting.hpp"
#include "core/graph/parameters.hpp"

namespace m3d::core {

class FineTuning {
 public:
  /// Sets `optimizer.lr`, if the config leaves that to m3d. The model's parameters have been declared.
  void choose_rate(Setting& config, const Parameters& parameters);
  /// Takes the rate and the warm-up with which the run began, and then returns true.
  bool resume(Setting& config, const Setting& saved);
  /// Sets `warmup_steps` of a schedule that has that option, unless the user gave a warm-up.
  void set_warmup(Setting& schedule, int64_t steps) const;

  bool chose_rate() const { return !reason_.empty(); }
  /// A line that says what was chosen. Empty if nothing was.
  std::string describe(const Setting& config) const;

 private:
  std::string reason_;  ///< Empty unless m3d chose the rate.
  std::optional<int64_t> saved_warmup_;
};

}  // namespace m3d::core
