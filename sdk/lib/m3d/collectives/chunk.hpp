// The offsets of an all-reduce, a reduce-scatter or an all-gather: which bytes go to which member.
#pragma once

#include <m3d/communicator.h>

#include <algorithm>
#include <cstddef>
#include <span>

namespace m3d::collectives {

/// One member's view of the same byte range of every shard of a collective. A small all-reduce has no
/// shards: each member sums all of it. A large one has even shards, for a reduce-scatter and an all-gather.
class Chunk {
 public:
  /// A shard of up to this many bytes is cheaper to copy than to send alone.
  static constexpr int64_t small_bytes = 16 << 10;

  /// Covers up to `bytes` of each shard, from `offset` bytes into it.
  Chunk(const m3d_transfer& transfer, int members, int member, int64_t offset, int64_t bytes)
      : transfer_(transfer),
        members_(members),
        member_(member),
        width_(M3D_DTYPE_BITS(transfer.dtype) / 8),
        offset_(offset),
        bytes_(bytes) {}

  m3d_dtype dtype() const { return transfer_.dtype; }
  bool gathers() const { return transfer_.kind == M3D_ALL_GATHER; }
  bool adds() const { return transfer_.kind == M3D_REDUCE_SCATTER_ADD; }
  bool gathers_sums() const {
    return transfer_.kind == M3D_ALL_REDUCE && transfer_.count * width_ * (members_ - 1) > small_bytes;
  }
  /// The bytes of the transfer's most_bytes shard.
  int64_t widest() const {
    int64_t most = 0;
    for (int i = 0; i < members_; ++i) most = std::max(most, end(i) - begin(i));
    return most;
  }
  /// The elements that this member sums.
  int64_t count() const { return static_cast<int64_t>(size(member_)) / width_; }

  /// What goes to a member. For this member itself, that is its own contribution.
  std::span<const std::byte> outgoing(int to) const {
    return gathers() ? view(transfer_.from, 0, member_) : view(transfer_.from, begin(to), to);
  }
  /// The bytes that come from a member.
  std::size_t incoming(int from) const { return size(gathers() ? from : member_); }
  /// Where a member's shard of the result belongs.
  std::span<std::byte> result(int shard) const {
    const bool gathered = gathers() || transfer_.kind == M3D_ALL_REDUCE;
    return view(transfer_.to, gathered ? begin(shard) : 0, shard);
  }

 private:
  int64_t bound(int i) const {
    return width_ * (transfer_.kind == M3D_ALL_REDUCE ? transfer_.count * i / members_ : transfer_.bounds[i]);
  }
  bool is_sharded() const { return transfer_.kind != M3D_ALL_REDUCE || gathers_sums(); }
  int64_t begin(int shard) const { return is_sharded() ? bound(shard) : 0; }
  int64_t end(int shard) const { return bound(is_sharded() ? shard + 1 : members_); }
  std::size_t size(int shard) const {
    return std::clamp<int64_t>(end(shard) - begin(shard) - offset_, 0, bytes_);
  }
  std::span<std::byte> view(void* base, int64_t start, int shard) const {
    if (size(shard) == 0) return {};
    return {static_cast<std::byte*>(base) + start + offset_, size(shard)};
  }

  const m3d_transfer& transfer_;
  int members_;
  int member_;
  int64_t width_;
  int64_t offset_;
  int64_t bytes_;
};

}  // namespace m3d::collectives
