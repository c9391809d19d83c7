// A profile summed over its ranks, and as text.
#pragma once

#include <m3d/profiler.hpp>

namespace m3d::profile {

/// For each name, provider and stream, slowest first. Counts, FLOPs and bytes are those of all ranks, and
/// seconds their mean, so a quotient is the job's rate.
struct Totals {
  explicit Totals(const Profile& profile);

  std::vector<m3d_span> ops;
  std::vector<m3d_span> exchanges;  ///< With the waits for them.
  double flops = 0;                 ///< Executed: with recomputation, padding and what ranks repeat.
};

struct Style {
  int64_t depth;
  int64_t top;
  bool fold;
};

std::string summary_of(const Profile& profile, const Totals& totals, const Style& style);

}  // namespace m3d::profile
