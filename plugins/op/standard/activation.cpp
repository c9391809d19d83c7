// The op that all formula activations share. See m3d/ops.h.

#include <m3d/op.hpp>

namespace m3d::ops {
namespace {

struct Activation {
  static void infer(const Node& node, const Signature& out) {
    node.allow(1, node.type(0));
    out.output(node.type(0));
  }
  static void gradient(const Node& node, const Backward& back) {
    const std::vector<Value> gradients = node.graph().apply_all(
        M3D_OP_ACTIVATION_GRAD, {back.take(node.output(0)), node.input(0), node.input(1)}, node.attributes());
    for (uint32_t i = 0; i < gradients.size(); ++i) back.add(node.input(i), gradients[i]);
  }
  static void split(const Node& /*node*/, const Strategies& strategies) { strategies.elementwise(); }
};

struct ActivationGrad {
  static void infer(const Node& node, const Signature& out) {
    const Type x = node.type(0);
    node.expect(1, x);
    node.allow(2, x);
    out.output(x, 0);
    if (node.input(2)) out.output(x, 2);
  }
  static void split(const Node& /*node*/, const Strategies& strategies) { strategies.elementwise(); }
};

}  // namespace

M3D_OP(M3D_OP_ACTIVATION, Activation);
M3D_OP(M3D_OP_ACTIVATION_GRAD, ActivationGrad);

}  // namespace m3d::ops
