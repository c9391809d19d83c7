// A post-LN block, as in BERT.
#include <m3d/transformer/block.hpp>

namespace {

struct PostLnBlock : m3d::transformer::BlockParts {
  using BlockParts::BlockParts;

  m3d::Value build(const m3d::Graph& graph, m3d::Value x) const {  // x: [batch, seq, hidden]
    x = attention_norm(graph, x + attention_dropout(graph, attention(graph, x)));
    return mlp_norm(graph, x + mlp_dropout(graph, mlp(graph, x)));
  }
};

}  // namespace

M3D_LAYER("post_ln", PostLnBlock);
