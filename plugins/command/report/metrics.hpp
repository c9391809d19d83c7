// Reads metrics.jsonl, which its run may be writing.
#pragma once

#include <filesystem>
#include <map>

#include "curve.hpp"

namespace m3d::report {

struct Metrics {
  /// Every number of the file but `step`, `tokens` and `flops`, then `tokens_per_second` and
  /// `flops_per_second`.
  std::map<std::string, Curve, std::less<>> curves;
  Position end;
  int64_t skipped_steps = 0;
  std::vector<std::string> notes;  ///< What was left out, and why.
};

/// Skips an unfinished last line silently, and other unusable lines with a note.
/// A file that has only unusable lines is bad input.
Metrics read_metrics(const std::filesystem::path& path, int64_t most_points);

}  // namespace m3d::report
