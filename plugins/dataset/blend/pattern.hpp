// The order in which a blend takes from its sources.
#pragma once

#include <cstdint>
#include <vector>

namespace m3d::blend {

/// Each turn goes to the source that is furthest behind its weight. With the weights as fractions
/// of one denominator, all sources are level again after that many turns. So one period, at 8 bytes
/// a turn, serves a run of any length.
class Pattern {
 public:
  /// Weights that need a longer period are rounded to fractions of this.
  static constexpr int32_t longest_period = 1'000'000;

  /// The sample of a source that a turn takes.
  struct Pick {
    int32_t source;
    int64_t sample;
  };

  /// The weights are above 0, and there are far fewer than the longest period.
  explicit Pattern(const std::vector<double>& weights);

  int64_t period() const { return static_cast<int64_t>(sources_.size()); }
  /// The number of a source's turns in one period, and those turns.
  int64_t quota(int32_t source) const { return static_cast<int64_t>(turns_[source].size()); }
  const std::vector<int32_t>& turns(int32_t source) const { return turns_[source]; }
  /// How many of the first `turns` go to a source.
  int64_t taken(int32_t source, int64_t turns) const;

  Pick pick(int64_t turn) const;

 private:
  std::vector<int32_t> sources_;             ///< Of each turn.
  std::vector<std::vector<int32_t>> turns_;  ///< Of each source.
};

}  // namespace m3d::blend
