// A model on m3d's stack of blocks: a GPT whose embeddings are scaled by sqrt(hidden), as Gemma's are.
#include <cmath>
#include <m3d/transformer/stack.hpp>

class ScaledGpt {
 public:
  explicit ScaledGpt(const m3d::Context& context) : stack_(context) {
    const double scale = std::sqrt(context["hidden"].number());
    scale_ = {context, "scale", M3D_ROLE_CONSTANT, {1}, m3d::by_index([scale](int64_t) { return scale; })};
  }

  m3d::Value build(const m3d::Graph& graph, m3d::Value tokens) const {  // tokens: [batch, seq]
    // Constants stay fp32 in a 16-bit graph. The op takes a gain for each head, and here there is one head.
    const m3d::Value scale = graph.apply(M3D_OP_CONVERT, {scale_(graph)}, {{"dtype", graph.dtype()}});
    return stack_.transform(graph, graph.apply(M3D_OP_SCALE_HEADS, {stack_.embed(graph, tokens), scale}));
  }

 private:
  m3d::transformer::Stack stack_;
  m3d::Parameter scale_;
};

M3D_LAYER("scaled_gpt", ScaledGpt);
