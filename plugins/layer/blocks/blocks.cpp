// The transformer blocks, which differ in where they put their norms: pre-LN, post-LN, parallel and
// NormFormer.
#include <m3d/transformer/block.hpp>

namespace m3d::transformer {
namespace {

/// A pre-LN block, as in GPT-2.
struct PreLnBlock : BlockParts {
  using BlockParts::BlockParts;

  Value build(const Graph& graph, Value x) const {  // x: [batch, seq, hidden]
    x = x + attention_dropout(graph, attention(graph, attention_norm(graph, x)));
    return x + mlp_dropout(graph, mlp(graph, mlp_norm(graph, x)));
  }
};

/// A post-LN block, as in BERT.
struct PostLnBlock : BlockParts {
  using BlockParts::BlockParts;

  Value build(const Graph& graph, Value x) const {  // x: [batch, seq, hidden]
    x = attention_norm(graph, x + attention_dropout(graph, attention(graph, x)));
    return mlp_norm(graph, x + mlp_dropout(graph, mlp(graph, x)));
  }
};

/// A block whose attention and MLP run side by side, as in GPT-NeoX.
struct ParallelBlock : BlockParts {
  using BlockParts::BlockParts;

  Value build(const Graph& graph, Value x) const {  // x: [batch, seq, hidden]
    const Value attended = x + attention_dropout(graph, attention(graph, attention_norm(graph, x)));
    return attended + mlp_dropout(graph, mlp(graph, mlp_norm(graph, x)));
  }
};

/// An MLP that ignored the request for a norm would silently give another model.
const Context& checked(const Context& context) {
  const Option able = context["mlp"]["takes_activation_norm"];
  if (!able || !able.boolean()) {
    throw context["block"].error("\"normformer\" puts a norm after the MLP's activation, which the MLP \"",
                                 context["mlp"]["type"].text(), "\" cannot do; use another block or MLP");
  }
  return context;
}

/// NormFormer (Shleifer, Weston and Ott, 2021): a pre-LN block with two more norms.
struct NormFormerBlock : BlockParts {
  explicit NormFormerBlock(const Context& context)
      : BlockParts(checked(context), {{"activation_norm", true}}),
        attention_output_norm(normalizer(context, "attention_output_norm", context["hidden"].integer())) {}

  Value build(const Graph& graph, Value x) const {  // x: [batch, seq, hidden]
    x = x +
        attention_dropout(graph, attention_output_norm(graph, attention(graph, attention_norm(graph, x))));
    return x + mlp_dropout(graph, mlp(graph, mlp_norm(graph, x)));
  }

  Layer attention_output_norm;
};

}  // namespace

M3D_LAYER("pre_ln", PreLnBlock);
M3D_LAYER("post_ln", PostLnBlock);
M3D_LAYER("parallel", ParallelBlock);
M3D_LAYER("normformer", NormFormerBlock);

}  // namespace m3d::transformer
