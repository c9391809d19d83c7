// The order of a blend's validation and test samples.
#pragma once

#include "pattern.hpp"

namespace m3d::blend {

/// A pattern's turns, without those of each source that has given all of its samples. Finding one takes about
/// as long with any number of sources.
class FiniteOrder {
 public:
  /// `sizes` holds each source's samples. The pattern must outlive this.
  FiniteOrder(const Pattern& pattern, const std::vector<int64_t>& sizes);

  /// `index` is below the sum of the sizes.
  Pattern::Pick pick(int64_t index) const;

 private:
  /// From just after `period` on, until the next segment, `p` periods give `spent + p * rate` samples.
  struct Segment {
    int64_t period;
    int64_t spent;
    int64_t rate;
  };

  /// The samples that so many periods give.
  int64_t given(int64_t periods) const;
  /// The number of periods in which a turn gives a sample, from what it takes in the first.
  int64_t lifetime(const Pattern::Pick& first) const;

  const Pattern& pattern_;
  std::vector<int64_t> sizes_;
  std::vector<Segment> segments_;
  std::vector<int64_t> lifetimes_;  ///< Of the period's turns, sorted within each block of them.
};

}  // namespace m3d::blend
