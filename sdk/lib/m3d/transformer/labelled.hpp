// Picking the few places at which a task has a target.
#pragma once

#include <m3d/graph.hpp>

namespace m3d::transformer {

/// The rows of some states that have a target, and those targets.
struct Labelled {
  Labelled(const Graph& graph, Value all_states, Value all_targets, int64_t most_in_a_sample) {
    const Type type = all_targets.type();  // [batch, places]
    const int64_t bound = type.extent(0) * std::min(most_in_a_sample, type.width());
    const Value count = graph.apply(M3D_OP_COUNT_TARGETS, {all_targets}, {{"bound", bound}});
    const std::vector<Value> listed =
        graph.apply_all(M3D_OP_LIST_TARGETS, {all_targets, count}, {{"bound", bound}});
    rows = listed[0];
    states = graph.apply(M3D_OP_EMBEDDING, {all_states, rows});
    targets = listed[1];
  }

  Value rows;  ///< Their flat indices.
  Value states;
  Value targets;
};

}  // namespace m3d::transformer
