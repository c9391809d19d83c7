// A decoder-only transformer: the stack of blocks, with the causal attention that the manifest provides.
#include <m3d/transformer/stack.hpp>

namespace {

class Gpt {
 public:
  explicit Gpt(const m3d::Context& context) : stack_(context) {}

  m3d::Value build(const m3d::Graph& graph, m3d::Value tokens) const {  // tokens: [batch, seq]
    return stack_.transform(graph, stack_.embed(graph, tokens));
  }

 private:
  m3d::transformer::Stack stack_;
};

}  // namespace

M3D_LAYER("gpt", Gpt);
