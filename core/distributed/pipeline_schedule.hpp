// Pipeline parallelism: when a stage computes, sends and receives. The order of its actions (GPipe, 1F1B or
// interleaved) comes from a plugin in plugins/pipeline.
#pragma once

#include <m3d/pipeline.h>

#include <optional>

#include "core/graph/mesh.hpp"
#include "core/registry/component.hpp"

namespace m3d::core {

/// An action, and the slot that holds what its micro-batch keeps in its chunk.
struct PipelineAction : m3d_action {
  int slot;
};

/// The tensors that are sent after an action, or received for one.
struct Message {
  PipelineAction action;
  bool sent;
  int peer;  ///< A stage.
};

/// A stage computes, and then does all the tick's messages as one exchange.
struct Tick {
  std::optional<PipelineAction> work;
  std::vector<Message> messages;
};

struct PipelineSchedule {
  std::vector<Tick> ticks;
  std::vector<int> slots;  ///< For each of the stage's chunks: the most micro-batches in flight.
};

/// The chunks on each stage, which are at least 1.
int64_t chunks_of(const Component& schedule);

/// Simulates every stage's actions in lockstep, and returns this rank's part. A send and its receive fall in
/// the same tick, so no stages deadlock, even if nothing is buffered.
PipelineSchedule make_schedule(const Component& schedule, const Mesh& mesh, int64_t micro_batches,
                               bool backward_too);

}  // namespace m3d::core
