// BPE's merge loop: a linear scan for short words, and a heap for long ones.
#include "models/merges.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <queue>

#include "description.hpp"

namespace m3d::tokenizer {
namespace {

constexpr int rank_bits = 64 - 2 * id_bits;
constexpr uint32_t no_rank = (1U << rank_bits) - 1;
constexpr uint64_t free_slot = ~uint64_t{0};
static_assert(max_merges <= no_rank);

/// Up to this length, looking at every pair again is quicker than keeping a heap.
constexpr std::size_t short_word = 48;

uint64_t pair_of(int32_t left, int32_t right) {
  return static_cast<uint64_t>(left) << id_bits | static_cast<uint64_t>(right);
}

}  // namespace

Merges::Merges(std::size_t count)
    : shift_(std::countl_zero(uint64_t{2 * count + 1})), slots_(std::size_t{1} << (64 - shift_), free_slot) {
  results_.reserve(count);
}

std::size_t Merges::slot_of(uint64_t pair) const {
  std::size_t slot = pair * 0x9E3779B97F4A7C15 >> shift_;
  while (slots_[slot] >> rank_bits != pair && slots_[slot] != free_slot)
    slot = (slot + 1) & (slots_.size() - 1);
  return slot;
}

void Merges::add(int32_t left, int32_t right, int32_t result) {
  const uint64_t pair = pair_of(left, right);
  slots_[slot_of(pair)] = pair << rank_bits | results_.size();
  results_.push_back(result);
}

uint32_t Merges::rank_of(int32_t left, int32_t right) const {
  return slots_[slot_of(pair_of(left, right))] & no_rank;
}

std::size_t Merges::apply(std::span<int32_t> ids) const {
  if (ids.size() < 2) return ids.size();
  return ids.size() <= short_word ? apply_by_scanning(ids) : apply_with_heap(ids);
}

std::size_t Merges::apply_by_scanning(std::span<int32_t> ids) const {
  std::size_t pairs = ids.size() - 1;
  std::array<uint32_t, short_word> ranks;  // ranks[i] is that of ids[i] and ids[i + 1].
  for (std::size_t i = 0; i < pairs; ++i) ranks[i] = rank_of(ids[i], ids[i + 1]);
  while (pairs > 0) {
    uint32_t lowest = ~0U;  // A rank, then a position, so that the minimum needs no branch.
    for (uint32_t i = 0; i < pairs; ++i) lowest = std::min(lowest, ranks[i] << 8 | i);
    if (lowest >> 8 == no_rank) break;
    const std::size_t at = lowest & 0xFF;
    ids[at] = results_[lowest >> 8];
    for (std::size_t i = at + 1; i < pairs; ++i) {
      ids[i] = ids[i + 1];
      ranks[i - 1] = ranks[i];
    }
    --pairs;
    if (at > 0) ranks[at - 1] = rank_of(ids[at - 1], ids[at]);
    if (at < pairs) ranks[at] = rank_of(ids[at], ids[at + 1]);
  }
  return pairs + 1;
}

std::size_t Merges::apply_with_heap(std::span<int32_t> ids) const {
  constexpr int position_bits = 64 - rank_bits;
  struct Link {
    std::size_t previous;  // Wraps around at the start.
    std::size_t next;
    uint32_t rank;  // With the next symbol.
  };
  const std::size_t size = ids.size();
  std::vector<Link> links(size);
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue;
  const auto consider = [&](std::size_t at) {
    Link& link = links[at];
    link.rank = link.next < size ? rank_of(ids[at], ids[link.next]) : no_rank;
    if (link.rank != no_rank) queue.push(uint64_t{link.rank} << position_bits | at);
  };
  for (std::size_t at = 0; at < size; ++at) {
    links[at] = {at - 1, at + 1, no_rank};
    consider(at);
  }
  while (!queue.empty()) {
    const uint64_t rank = queue.top() >> position_bits;
    const std::size_t at = queue.top() ^ rank << position_bits;
    queue.pop();
    Link& link = links[at];
    if (link.rank != rank) continue;  // One of the two has been merged since.
    ids[at] = results_[rank];
    links[link.next].rank = no_rank;
    link.next = links[link.next].next;
    if (link.next < size) links[link.next].previous = at;
    consider(at);
    if (link.previous < size) consider(link.previous);
  }
  std::size_t kept = 0;
  for (std::size_t at = 0; at < size; at = links[at].next) ids[kept++] = ids[at];
  return kept;
}

}  // namespace m3d::tokenizer
