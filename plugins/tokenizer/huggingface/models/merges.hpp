// Applies BPE's merges to a word.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace m3d::tokenizer {

/// The earliest merge that fits is applied, leftmost first, until none fits.
class Merges {
 public:
  /// Makes room for `count` merges.
  explicit Merges(std::size_t count);

  /// Adds the next merge. A pair that comes twice takes the later place.
  void add(int32_t left, int32_t right, int32_t result);

  /// Merges `ids` in place, in O(n log n), and returns how many are left.
  std::size_t apply(std::span<int32_t> ids) const;

 private:
  /// The slot that holds a pair, or the free one where it belongs.
  std::size_t slot_of(uint64_t pair) const;
  /// A pair's place among the merges, or no_rank.
  uint32_t rank_of(int32_t left, int32_t right) const;
  std::size_t apply_by_scanning(std::span<int32_t> ids) const;
  std::size_t apply_with_heap(std::span<int32_t> ids) const;

  int shift_;
  std::vector<uint64_t> slots_;   ///< A hash table of left, right and rank. A free slot is all ones.
  std::vector<int32_t> results_;  ///< By rank.
};

}  // namespace m3d::tokenizer
