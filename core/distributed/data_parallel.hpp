// The data axis's communication: gathering cut weights, and reducing gradients. See m3d/sharder.h.
#pragma once

#include <set>

#include "core/distributed/pipeline_stages.hpp"

namespace m3d::core {

/// Adds the gathers and reductions to a pass. They run in the background, a unit ahead or behind.
/// A whole gradient is reduced once, in a step's last pass through the lowest chunk that adds to it.
/// So call this for a rank's chunks in rising order, with one set of those that are `reduced`.
void shard_pass(Graph& graph, Pass& pass, const m3d_overlap& overlap, std::set<const Buffer*>& reduced);

/// Has each node work on device copies of the buffers that live in host memory.
void stage_host_buffers(Graph& graph);

}  // namespace m3d::core
