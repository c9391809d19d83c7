// Lays values side by side for a fused op. See m3d_signature::adjoins.
#pragma once

#include "core/plan/program.hpp"

namespace m3d::core {

class Adjoiner {
 public:
  Adjoiner(Graph& graph, const Chunk& chunk, KernelChooser& chooser)
      : graph_(graph), chunk_(chunk), chooser_(chooser) {}

  /// Places the operands of a node that is to replace the chunk's nodes `parts`. It changes nothing and
  /// returns false unless their provider takes it, and every other node keeps its own.
  bool admit(const Node& joined, const std::vector<const Node*>& parts);

 private:
  /// False if they cannot be the columns of one matrix. The values that it moves join `placed`.
  bool place(const Node& node, Range ports, std::vector<m3d_value>& placed);
  /// Where a placed value's one reader may overwrite it, as RoPE does, the result takes its columns.
  void keep_in_place(const std::vector<m3d_value>& placed, const std::vector<const Node*>& parts);
  KernelChoice choice(const Node& node, bool dense) const;
  bool takes_strides(const Node* node) const;
  void index_chunk();
  void index(const Node& node);

  Graph& graph_;
  const Chunk& chunk_;
  KernelChooser& chooser_;
  /// The nodes that read or write each value, and nullptr for one that passes between stages.
  std::unordered_map<m3d_value, std::vector<const Node*>> users_;
};

}  // namespace m3d::core
