// The task's own metrics, such as accuracy: computed for each held-out sample, and averaged over all ranks.
#pragma once

#include "core/train/trainer.hpp"

namespace m3d::core {

/// Named numbers, in the form that plugins read.
class Metrics {
 public:
  void add(std::string name, double value) {
    all.push_back(number_attribute(names_.emplace_back(std::move(name)).c_str(), value));
  }
  void add(std::string name, int64_t value) {
    all.push_back(integer_attribute(names_.emplace_back(std::move(name)).c_str(), value));
  }
  void clear() {
    all.clear();
    names_.clear();
  }

  std::vector<m3d_attribute> all;

 private:
  std::deque<std::string> names_;
};

/// They are summed in the split's order, so that no layout changes a bit of a mean.
class TaskMetrics {
 public:
  TaskMetrics(Setup& setup, World& world) : setup_(setup), world_(world) {}

  /// Scores the samples that the engine evaluates from now on, if the task can.
  void watch(Engine& engine);
  /// The same, and adds the means to each validation's metrics, as `valid_NAME`.
  void watch(Trainer& trainer);

  /// All ranks call this after a split. It adds the metrics of m3d_scores that come from the task, and
  /// returns the predictions. With a prefix for their names, it adds only the means.
  std::string reduce(Metrics& metrics, const std::string& prefix = "");

 private:
  bool has_metrics() const { return setup_.task->table<m3d_task>().judge != nullptr; }
  void compute(m3d_split split, int64_t index, const m3d_outcome& outcome);

  Setup& setup_;
  World& world_;
  std::string results_;  ///< A line of JSON for each sample: its index, metrics and notes.
  Metrics validation_;
};

}  // namespace m3d::core
