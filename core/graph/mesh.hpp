// The device mesh: how a job's ranks are arranged, and which shard of a length each takes.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace m3d::core {

/// Ranks count fastest along the first, so that those which communicate most are neighbours.
enum Axis : uint8_t { tensor_axis, data_axis, pipeline_axis };

/// The ids of a rank's groups. Each set of stages that ties a weight has one more, after these.
enum GroupId : uint8_t { host_group, world_group, tensor_group, data_group, pipeline_group, first_tie_group };

constexpr int group_along(Axis axis) { return int{tensor_group} + int{axis}; }

struct Range {
  int64_t first;
  int64_t count;
};

/// See m3d_placement.
constexpr Range part_of(int64_t length, int64_t parts, int64_t index) {
  return {length / parts * index + std::min(index, length % parts),
          length / parts + (index < length % parts ? 1 : 0)};
}

struct Mesh {
  std::array<int, 3> size{1, 1, 1};
  int rank = 0;
  bool sequence = false;  ///< Sequence parallelism: Partial [batch, seq, ...] is reduce-scattered.

  int ranks() const { return size[0] * size[1] * size[2]; }
  int stride(Axis axis) const {
    return axis == tensor_axis ? 1 : size[0] * (axis == data_axis ? 1 : size[1]);
  }
  int index(Axis axis) const { return rank / stride(axis) % size[axis]; }
  Range part(Axis axis, int64_t length) const { return part_of(length, size[axis], index(axis)); }
  /// The rank that differs from this one only in its index along an axis.
  int rank_at(Axis axis, int at) const { return rank + (at - index(axis)) * stride(axis); }
  std::vector<int32_t> line(Axis axis) const {
    std::vector<int32_t> members(size[axis]);
    for (int at = 0; at < size[axis]; ++at) members[at] = rank_at(axis, at);
    return members;
  }
};

}  // namespace m3d::core
