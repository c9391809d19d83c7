// The rate and the warm-up of a run that starts from trained weights and sets no `optimizer.lr`. A rate that
// suits random weights would undo much of what those have learned.
#pragma once

#include "core/config/options.hpp"
#include "core/graph/parameters.hpp"

namespace m3d::core {

struct FineTuning {
  /// Nothing, unless the config leaves the rate to m3d. The model's parameters have been declared.
  static std::optional<FineTuning> choose(const Options& options, const Parameters& parameters);
  /// The rate and the warm-up with which the run began, by its checkpoint's config.
  static std::optional<FineTuning> resume(const Options& options, const Setting& saved);

  /// Nothing if the user gave a warm-up, or the schedule has no `warmup_steps`.
  std::optional<int64_t> warmup_steps(const Options& options, int64_t steps) const;

  double lr;
  const char* reason;
  std::optional<int64_t> saved_warmup;
};

}  // namespace m3d::core
