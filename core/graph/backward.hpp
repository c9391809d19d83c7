// Autograd, in which each op adds the nodes of its own gradient, and activation checkpointing
// (recomputation).
#pragma once

#include "core/config/options.hpp"
#include "core/graph/graph.hpp"

namespace m3d::core {

/// Appends the backward pass of the graph's losses. It adds to the parameters' gradient buffers.
/// `seeds` has an fp64 scalar for each loss: the gradient of each of its elements.
void differentiate(Graph& graph, const std::vector<m3d_value>& seeds, Recompute recompute);

}  // namespace m3d::core
