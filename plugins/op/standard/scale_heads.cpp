// A gain for each head. See m3d/ops.h.

#include <m3d/op.hpp>

namespace m3d::ops {
namespace {

/// Checks x and gain, which start at the input `first`.
void check_gain(const Node& node, uint32_t first) {
  const Type x = node.type(first);
  const int64_t heads = node.type(first + 1).width();
  node.expect(first + 1, Type(x.dtype, {heads}));
  node.require(heads > 0 && x.width() % heads == 0, heads, " heads do not fit ", x.str());
}

struct ScaleHeads {
  static void infer(const Node& node, const Signature& out) {
    check_gain(node, 0);
    out.output(node.type(0), 0);
  }
  static void gradient(const Node& node, const Backward& back) {
    back.add(node.input(0),
             node.graph().apply(M3D_OP_SCALE_HEADS_GRAD, {back.take(node.output(0)), node.input(0),
                                                          node.input(1), back.accumulator(node.input(1))}));
  }
  static void split(const Node& node, const Strategies& strategies) {
    if (node.type(1).width() % strategies.parts() == 0)
      strategies.offer({Strategies::last, 0}, {Strategies::last});
  }
};

struct ScaleHeadsGrad {
  static void infer(const Node& node, const Signature& out) {
    check_gain(node, 1);
    node.expect(0, node.type(1));
    node.allow(3, node.type(2).widened());
    out.updates(3);
    out.output(node.type(0), 0);
  }
  static void split(const Node& node, const Strategies& strategies) {
    if (node.type(2).width() % strategies.parts() == 0) {
      strategies.offer({Strategies::last, Strategies::last, 0, 0}, {Strategies::last});
    }
  }
};

}  // namespace

M3D_OP(M3D_OP_SCALE_HEADS, ScaleHeads);
M3D_OP(M3D_OP_SCALE_HEADS_GRAD, ScaleHeadsGrad);

}  // namespace m3d::ops
