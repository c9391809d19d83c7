/// @file
/// Gathering the positions that have a target, so that a task computes logits for those alone.
#pragma once

#include <m3d/graph.hpp>

namespace m3d::transformer {

/// The hidden states that have a target, and those targets. Their number is counted at run time.
struct Labelled {
  /// `all_states` is [batch, seq, hidden], and `all_targets` [batch, seq], with -1 for none.
  Labelled(const Graph& graph, Value all_states, Value all_targets, int64_t most_in_a_sample) {
    const Type type = all_targets.type();
    const int64_t bound = type.extent(0) * std::min(most_in_a_sample, type.width());
    const Value count = graph.apply(M3D_OP_COUNT_TARGETS, {all_targets}, {{"bound", bound}});
    const std::vector<Value> listed =
        graph.apply_all(M3D_OP_LIST_TARGETS, {all_targets, count}, {{"bound", bound}});
    rows = listed[0];
    states = graph.apply(M3D_OP_EMBEDDING, {all_states, rows});
    targets = listed[1];
  }

  Value rows;     ///< Their flat indices.
  Value states;   ///< [rows, hidden]
  Value targets;  ///< [rows]
};

}  // namespace m3d::transformer
