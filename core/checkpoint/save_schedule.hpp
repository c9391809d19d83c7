// At which steps a run saves.
#pragma once

#include <set>

#include "core/config/setting.hpp"

namespace m3d::core {

class SaveSchedule {
 public:
  explicit SaveSchedule(const Setting& config) : every_(config.at("checkpoint.every").integer) {
    for (const Setting& step : config.at("checkpoint.at").children) at_.insert(step.integer);
  }

  /// Then the last step is saved too.
  bool saves() const { return every_ > 0 || !at_.empty(); }
  bool is_due(int64_t step) const { return (every_ > 0 && step % every_ == 0) || at_.contains(step); }
  bool saves_before(int64_t step) const {
    return (every_ > 0 && every_ < step) || (!at_.empty() && *at_.begin() < step);
  }

 private:
  int64_t every_;
  std::set<int64_t> at_;
};

}  // namespace m3d::core
