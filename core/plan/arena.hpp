// Memory planning: places a graph's activations at fixed offsets in one allocation.
#pragma once

#include "core/graph/graph.hpp"

namespace m3d::core {

struct ArenaLayout {
  /// Scratch memory that is dead after the node numbered `at`.
  struct Freed {
    std::size_t at;
    uint64_t offset;
    uint64_t bytes;
  };

  uint64_t bytes = 0;
  uint64_t stash_bytes = 0;
  std::vector<uint64_t>
      values;                 ///< Offsets by value id, for all that are their own homes and do not persist.
  std::vector<bool> stashed;  ///< By value id: the offset is in a stash.
  std::vector<uint64_t> workspaces;  ///< Offsets in the order of the nodes.
  std::vector<Freed> freed;
};

/// Values share memory when their lifetimes do not overlap, and an output takes over the input that it may
/// overwrite when nothing later reads that. Those that are `kept`, or that live across the node numbered
/// `backward_start`, go in the stash. A base lives as long as any of its views.
ArenaLayout lay_out(const Graph& graph, const std::vector<const Node*>& order,
                    const std::vector<uint64_t>& workspace_bytes, std::size_t backward_start,
                    const std::vector<m3d_value>& kept);

}  // namespace m3d::core
