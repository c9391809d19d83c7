// NormFormer (Shleifer, Weston and Ott, 2021): a pre-LN block with two more norms.
#include <m3d/transformer/block.hpp>

namespace {

/// An MLP that ignored the request for a norm would silently give another model.
const m3d::Context& checked(const m3d::Context& context) {
  const m3d::Option able = context["mlp"]["takes_activation_norm"];
  if (!able || !able.boolean()) {
    throw context["block"].error("\"normformer\" puts a norm after the MLP's activation, which the MLP \"",
                                 context["mlp"]["type"].text(), "\" cannot do; use another block or MLP");
  }
  return context;
}

struct NormFormerBlock : m3d::transformer::BlockParts {
  explicit NormFormerBlock(const m3d::Context& context)
      : BlockParts(checked(context), {{"activation_norm", true}}),
        attention_output_norm(
            m3d::normalizer(context, "attention_output_norm", context["hidden"].integer())) {}

  m3d::Value build(const m3d::Graph& graph, m3d::Value x) const {  // x: [batch, seq, hidden]
    x = x +
        attention_dropout(graph, attention_output_norm(graph, attention(graph, attention_norm(graph, x))));
    return x + mlp_dropout(graph, mlp(graph, mlp_norm(graph, x)));
  }

  m3d::Layer attention_output_norm;
};

}  // namespace

M3D_LAYER("normformer", NormFormerBlock);
