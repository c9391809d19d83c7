// What `m3d plan` prints, for people and for programs.
#pragma once

#include "tools/planner/search.hpp"

namespace m3d::planning {

/// The plan of the config as it stands.
struct PlanReport {
  const Planner& planner;
  Estimate estimate;
  std::vector<RankSummary> ranks;
  std::vector<std::string> notes;  ///< What would stop a run.
};

/// The outcome of --fit.
struct FitReport {
  const Planner& planner;  ///< For what does not depend on the layout.
  int ranks;
  uint64_t limit;
  SearchResult result;

  /// As for --set: the choice, and the device and precision that it was planned for if those are not at hand.
  std::vector<std::string> assignments(const Choice& choice) const;
  std::string toml(const Choice& choice) const;
};

void print_text(const PlanReport& report);
/// The whole text is TOML: the ranking is in comments.
void print_text(const FitReport& report);
std::string as_json(const PlanReport& report);
std::string as_json(const FitReport& report);

/// The training graph as layers and gradients describe it, and then as one rank runs it. `layer` may be
/// empty.
std::string describe_graph(Planner& planner, int rank, const std::string& layer);

/// Says what comes nearest, when nothing fits.
std::string explain_misfit(const FitReport& report);

}  // namespace m3d::planning
