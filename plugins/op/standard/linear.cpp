// The linear map. Its two gradients are separate ops, so that a pipeline can run them apart. See m3d/ops.h.

#include "placements.hpp"

namespace m3d::ops {
namespace {

/// The FLOPs of multiplying each element of `x` by `others` weights.
double products(const Type& x, int64_t others) {
  return 2.0 * static_cast<double>(x.elements()) * static_cast<double>(others);
}

struct Linear {
  static void infer(const Node& node, const Signature& out) {
    const Type x = node.type(0);
    const int64_t outputs = node.type(1).extent(0);
    node.expect(1, Type(x.dtype, {outputs, x.width()}));
    node.allow(2, Type(x.dtype, {outputs}));
    out.output(x.with_width(outputs));
  }
  static void gradient(const Node& node, const Backward& back) {
    const Value x = node.input(0);
    const Value dy = back.take(node.output(0));
    node.graph().apply(M3D_OP_LINEAR_WEIGHT_GRAD,
                       {dy, x, back.accumulator(node.input(1)), back.accumulator(node.input(2))},
                       node.attributes());
    back.add(x, node.graph().apply(M3D_OP_LINEAR_INPUT_GRAD, {dy, node.input(1), back.take(x)},
                                   node.attributes()));
  }
  static double flops(const Node& node) { return products(node.type(0), node.type(1).extent(0)); }
  /// Column-parallel, row-parallel and sequence-parallel, here and in the gradients. A partial bias is added
  /// only once.
  static void split(const Node& /*node*/, const Strategies& strategies) {
    strategies.offer({replicate, 0, 0}, {last});
    strategies.offer({last, 1, partial}, {partial});
    strategies.by_rows([&](m3d_placement rows) { strategies.offer({rows}, {rows}); });
  }
};

struct LinearInputGrad {
  static void infer(const Node& node, const Signature& out) {
    const Type dy = node.type(0);
    const Type dx = dy.with_width(node.type(1).width());
    node.expect(1, Type(dy.dtype, {dy.width(), dx.width()}));
    node.allow(2, dx);
    out.output(dx, 2);
  }
  static double flops(const Node& node) { return products(node.type(0), node.type(1).width()); }
  static void split(const Node& /*node*/, const Strategies& strategies) {
    strategies.offer({last, 0, partial}, {partial});
    strategies.offer({replicate, 1, last}, {last});
    strategies.by_rows([&](m3d_placement rows) { strategies.offer({rows, replicate, rows}, {rows}); });
  }
};

struct LinearWeightGrad {
  static void infer(const Node& node, const Signature& out) {
    const Type dy = node.type(0);
    node.expect(1, dy.with_width(node.type(1).width()));
    node.allow(2, Type(wide(dy.dtype), {dy.width(), node.type(1).width()}));
    node.allow(3, Type(wide(dy.dtype), {dy.width()}));
    out.updates(2);
    out.updates(3);
  }
  static double flops(const Node& node) {
    return node.input(2) ? products(node.type(0), node.type(1).width()) : 0;
  }
  static void split(const Node& /*node*/, const Strategies& strategies) {
    strategies.offer({last, replicate, 0, 0});
    strategies.offer({replicate, last, 1, replicate});
    strategies.by_rows([&](m3d_placement rows) { strategies.offer({rows, rows, partial, partial}); });
  }
};

}  // namespace

M3D_OP(M3D_OP_LINEAR, Linear);
M3D_OP(M3D_OP_LINEAR_INPUT_GRAD, LinearInputGrad);
M3D_OP(M3D_OP_LINEAR_WEIGHT_GRAD, LinearWeightGrad);

}  // namespace m3d::ops
