// A pre-LN block, as in GPT-2.
#include <m3d/transformer/block.hpp>

namespace {

struct PreLnBlock : m3d::transformer::BlockParts {
  using BlockParts::BlockParts;

  m3d::Value build(const m3d::Graph& graph, m3d::Value x) const {  // x: [batch, seq, hidden]
    x = x + attention_dropout(graph, attention(graph, attention_norm(graph, x)));
    return x + mlp_dropout(graph, mlp(graph, mlp_norm(graph, x)));
  }
};

}  // namespace

M3D_LAYER("pre_ln", PreLnBlock);
