// Data parallelism, from DDP to ZeRO-3 (FSDP): the all-gathers of sharded weights, and the all-reduces and
// reduce-scatters of gradients. A sharder plugin (m3d/sharder.h) picks the level.
#pragma once

#include <set>

#include "core/distributed/pipeline_stages.hpp"

namespace m3d::core {

/// Adds those collectives to a pass. They run in the background, a block ahead or behind. An unsharded
/// gradient is reduced once, in a step's last pass through the lowest chunk that adds to it. So call this for
/// a rank's chunks in rising order, with one set of those that are `reduced`.
void add_data_parallel_collectives(Graph& graph, Pass& pass, const m3d_overlap& overlap,
                                   std::set<const Buffer*>& reduced);

/// CPU offload: has each node work on device copies of the buffers that live in host memory.
void stage_host_buffers(Graph& graph);

}  // namespace m3d::core
