// Tensor parallelism and sequence parallelism: rewrites a graph of global tensors into one rank's local
// tensors and collectives, as DTensor does. See m3d/placement.h.
#pragma once

#include "core/graph/graph.hpp"

namespace m3d::core {

/// Rewrites a pruned graph for this rank along the tensor or the data axis. Placements propagate from the
/// persistent buffers. All ranks along the axis add the same collectives, in the same order.
void propagate_placements(Graph& graph, Axis axis);

}  // namespace m3d::core
