// The small ops from which the host builds gradient sums, losses and clipping. See m3d/ops.h.

#include <m3d/op.hpp>

namespace m3d::ops {
namespace {

Type scalar() { return {M3D_FP64, {}}; }

struct Add {
  static void infer(const Node& node, const Signature& out) {
    node.expect(1, node.type(0));
    out.output(node.type(0), 0);
  }
  static void gradient(const Node& node, const Backward& back) {
    const Value dy = back.take(node.output(0));
    back.add(node.input(0), dy);
    back.add(node.input(1), dy);
  }
  static void split(const Node& /*node*/, const Strategies& strategies) {
    strategies.elementwise();
    strategies.offer({Strategies::partial, Strategies::partial}, {Strategies::partial});
  }
};

struct Full {
  static void infer(const Node& node, const Signature& out) {
    node.allow(1, scalar());
    out.output(node.type(0));
  }
  /// The result does not depend on the contents of `like`.
  static void gradient(const Node& node, const Backward& back) {
    node.require(!back.wanted(node.input(1)), "its scalar cannot be trained");
  }
  static void split(const Node& /*node*/, const Strategies& strategies) { strategies.elementwise(); }
};

struct Clear {
  static void infer(const Node& node, const Signature& out) {
    node.type(0);
    out.updates(0);
  }
  static void split(const Node& /*node*/, const Strategies& strategies) { strategies.elementwise(); }
};

struct Convert {
  static void infer(const Node& node, const Signature& out) {
    out.output(node.type(0).with_dtype(static_cast<m3d_dtype>(node.attributes().integer("dtype"))));
  }
  static void gradient(const Node& node, const Backward& back) {
    back.add(node.input(0), node.graph().apply(M3D_OP_CONVERT, {back.take(node.output(0))},
                                               {{"dtype", node.type(0).dtype}}));
  }
  static void split(const Node& /*node*/, const Strategies& strategies) { strategies.elementwise(); }
};

struct Assign {
  static void infer(const Node& node, const Signature& out) {
    node.expect(0, node.type(1).with_dtype(node.type(0).dtype));
    out.updates(1);
  }
  static void split(const Node& /*node*/, const Strategies& strategies) { strategies.elementwise(); }
};

struct Accumulate {
  static void infer(const Node& node, const Signature& out) {
    node.expect(0, node.type(1));
    out.updates(1);
  }
  static void split(const Node& /*node*/, const Strategies& strategies) {
    strategies.elementwise();
    strategies.offer({Strategies::partial, Strategies::partial});
  }
};

struct Sum {
  static void infer(const Node& node, const Signature& out) {
    node.type(0);
    node.expect(1, scalar());
    out.updates(1);
  }
  static void split(const Node& node, const Strategies& strategies) {
    for (uint32_t i = 0; i < node.type(0).rank; ++i)
      strategies.offer({static_cast<m3d_placement>(i), Strategies::partial});
    if (!node.attributes().boolean("squared")) strategies.offer({Strategies::partial, Strategies::partial});
  }
};

struct ClipScale {
  static void infer(const Node& node, const Signature& out) {
    node.expect(0, scalar());
    node.allow(1, scalar());
    out.output(scalar());
  }
};

}  // namespace

M3D_OP(M3D_OP_ADD, Add);
M3D_OP(M3D_OP_FULL, Full);
M3D_OP(M3D_OP_CLEAR, Clear);
M3D_OP(M3D_OP_CONVERT, Convert);
M3D_OP(M3D_OP_ASSIGN, Assign);
M3D_OP(M3D_OP_ACCUMULATE, Accumulate);
M3D_OP(M3D_OP_SUM, Sum);
M3D_OP(M3D_OP_CLIP_SCALE, ClipScale);

}  // namespace m3d::ops
