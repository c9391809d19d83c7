// A block whose attention and MLP run side by side, as in GPT-NeoX.
#include <m3d/transformer/block.hpp>

namespace {

struct ParallelBlock : m3d::transformer::BlockParts {
  using BlockParts::BlockParts;

  m3d::Value build(const m3d::Graph& graph, m3d::Value x) const {  // x: [batch, seq, hidden]
    const m3d::Value attended = x + attention_dropout(graph, attention(graph, attention_norm(graph, x)));
    return attended + mlp_dropout(graph, mlp(graph, mlp_norm(graph, x)));
  }
};

}  // namespace

M3D_LAYER("parallel", ParallelBlock);
