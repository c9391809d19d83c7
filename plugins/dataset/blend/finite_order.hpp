// The order of a blend's validation and test samples.
#pragma once

#include <algorithm>
#include <m3d/data/indexed/index.hpp>
#include <map>

#include "pattern.hpp"

namespace m3d::blend {

/// A pattern's turns, without those of each source that has given all of its samples. Finding one takes about
/// as long with any number of sources.
class FiniteOrder {
 public:
  /// `sizes` holds each source's samples. The pattern must outlive this.
  FiniteOrder(const Pattern& pattern, const std::vector<int64_t>& sizes)
      : pattern_(pattern), sizes_(sizes), segments_{{-1, 0, pattern.period()}}, lifetimes_(pattern.period()) {
    std::multimap<int64_t, int32_t> by_full_periods;
    for (int32_t source = 0; source < std::ssize(sizes); ++source) {
      by_full_periods.emplace(sizes[source] / pattern.quota(source), source);
      const std::vector<int32_t>& turns = pattern.turns(source);
      for (int64_t sample = 0; sample < std::ssize(turns); ++sample)
        lifetimes_[turns[sample]] = lifetime({source, sample});
    }
    for (const auto& [periods, source] : by_full_periods) {
      const Segment last = segments_.back();
      segments_.push_back({periods, last.spent + sizes[source], last.rate - pattern.quota(source)});
    }
    for (int64_t begin = 0; begin < pattern.period(); begin += block_turns)
      std::sort(lifetimes_.begin() + begin,
                lifetimes_.begin() + std::min(begin + block_turns, pattern.period()));
  }

  /// `index` is below the sum of the sizes.
  Pattern::Pick pick(int64_t index) const {
    // Until all sources are spent, each period gives at least one sample.
    const int64_t period =
        indexed::first_where(0, index, [&](int64_t each) { return given(each + 1) > index; });
    int64_t skipped = index - given(period);
    int64_t turn = 0;
    for (; turn + block_turns < pattern_.period(); turn += block_turns) {
      const auto end = lifetimes_.begin() + turn + block_turns;
      const int64_t samples = end - std::upper_bound(end - block_turns, end, period);
      if (samples > skipped) break;
      skipped -= samples;
    }
    while (lifetime(pattern_.pick(turn)) <= period || skipped-- > 0) ++turn;
    return pattern_.pick(period * pattern_.period() + turn);
  }

 private:
  /// A search passes over blocks and then over one block's turns. This balances the two for the longest
  /// period.
  static constexpr int64_t block_turns = 1024;

  /// From just after `period` on, until the next segment, `p` periods give `spent + p * rate` samples.
  struct Segment {
    int64_t period;
    int64_t spent;
    int64_t rate;
  };

  /// The samples that so many periods give.
  int64_t given(int64_t periods) const {
    const Segment& segment = *std::prev(std::ranges::lower_bound(segments_, periods, {}, &Segment::period));
    return segment.spent + periods * segment.rate;
  }

  /// The number of periods in which a turn gives a sample, from what it takes in the first.
  int64_t lifetime(const Pattern::Pick& first) const {
    const int64_t quota = pattern_.quota(first.source);
    return (sizes_[first.source] - first.sample + quota - 1) / quota;
  }

  const Pattern& pattern_;
  std::vector<int64_t> sizes_;
  std::vector<Segment> segments_;
  std::vector<int64_t> lifetimes_;  ///< Of the period's turns, sorted within each block of them.
};

}  // namespace m3d::blend
