// The search for the quickest settings that fit a limit on memory.
#pragma once

#include "tools/planner/candidates.hpp"
#include "tools/planner/estimate.hpp"

namespace m3d::planning {

/// A choice, and what the plans of all its stages say.
struct Finding {
  Choice choice;
  Estimate estimate;
};

struct SearchResult {
  std::vector<Finding> fitting;    ///< The quickest first.
  std::optional<Finding> nearest;  ///< If none fits: the one that needs least memory.
  int64_t considered = 0;
  int64_t planned = 0;
};

/// Plans candidates in the order of their guessed time, until the next is guessed to be slower than the
/// `wanted` quickest that fit, or a fixed amount of work is done. The clock plays no part.
SearchResult search(Candidates& candidates, int ranks, uint64_t limit, std::size_t wanted,
                    core::Messages& messages);

}  // namespace m3d::planning
