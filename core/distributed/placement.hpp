// From a graph of whole tensors to one rank's share of it. See m3d/placement.h.
#pragma once

#include "core/graph/graph.hpp"

namespace m3d::core {

/// Rewrites a pruned graph for this rank's place along the tensor or the data axis. The cuts start at
/// the persistent buffers. All ranks along the axis add the same collectives, in the same order.
void split_along(Graph& graph, Axis axis);

}  // namespace m3d::core
