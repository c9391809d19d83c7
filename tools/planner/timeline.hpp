// A step's time, from simulating all stages' schedules together.
#pragma once

#include "tools/planner/stage_cost.hpp"

namespace m3d::planning {

/// Seconds. The parts are those of the busiest stage, and add up to the whole.
struct StepTime {
  double compute = 0;
  double tensor = 0;    ///< Waiting for the tensor axis.
  double data = 0;      ///< Waiting for the data axis, where computing does not hide it.
  double pipeline = 0;  ///< Waiting for other stages.
  double update = 0;
  /// The stages' idle time over their busy time, if messages arrived at once. Uneven stages add to it.
  double bubble = 0;

  double total() const { return compute + tensor + data + pipeline + update; }
};

StepTime simulate_step(const std::vector<StageCost>& stages);

}  // namespace m3d::planning
