// Adding a collective (all-reduce, reduce-scatter or all-gather) to a graph.
#pragma once

#include "core/graph/graph.hpp"

namespace m3d::core {

/// Collects the transfers of one exchange.
class Transfers {
 public:
  Transfers(Graph& graph, int group) : graph_(graph), node_{.action = Action::exchange, .group = group} {}

  /// A transfer between tensors that exist. `bounds` are as in m3d_transfer.
  void add(m3d_transfer_kind kind, m3d_value from, m3d_value to, std::vector<int64_t> bounds = {});
  /// A transfer into a new tensor.
  m3d_value add(m3d_transfer_kind kind, m3d_value from, const m3d_type& to, std::vector<int64_t> bounds = {});
  /// Adds the node, unless it has no transfers, and starts another.
  Node* finish();

  uint64_t bytes() const { return bytes_; }

 private:
  Graph& graph_;
  Node node_;
  uint64_t bytes_ = 0;
};

/// The element offsets of a tensor's shards along a dimension, when they are stored one after another.
std::vector<int64_t> bounds_of(const m3d_type& type, m3d_placement dimension, int64_t parts);

}  // namespace m3d::core
