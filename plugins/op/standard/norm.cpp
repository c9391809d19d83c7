// Row normalization. See m3d/ops.h.

#include "placements.hpp"

namespace m3d::ops {
namespace {

Type statistics_of(const Type& x) { return x.with_width(2).widened(); }

struct Norm {
  static void infer(const Node& node, const Signature& out) {
    const Type x = node.type(0);
    node.expect(1, Type(x.dtype, {x.width()}));
    node.allow(2, node.type(1));
    out.output(x);
    out.output(statistics_of(x));
  }
  static void gradient(const Node& node, const Backward& back) {
    node.require(!back.take(node.output(1)), "its statistics have no gradient");
    const Value x = node.input(0);
    back.add(x, node.graph().apply(M3D_OP_NORM_GRAD,
                                   {back.take(node.output(0)), x, node.input(1), node.output(1), back.take(x),
                                    back.accumulator(node.input(1)), back.accumulator(node.input(2))},
                                   {{"center", node.attributes().boolean("center")}}));
  }
  static void split(const Node& /*node*/, const Strategies& strategies) {
    strategies.by_rows([&](m3d_placement rows) { strategies.offer({rows}, {rows, rows}); });
  }
};

struct NormGrad {
  static void infer(const Node& node, const Signature& out) {
    const Type x = node.type(0);
    const Type gain(x.dtype, {x.width()});
    node.expect(1, x);
    node.expect(2, gain);
    node.expect(3, statistics_of(x));
    node.allow(4, x);
    for (const uint32_t port : {5, 6}) {
      node.allow(port, gain.widened());
      out.updates(port);
    }
    out.output(x, 0);
  }
  static void split(const Node& /*node*/, const Strategies& strategies) {
    strategies.by_rows([&](m3d_placement rows) {
      strategies.offer({rows, rows, replicate, rows, rows, partial, partial}, {rows});
    });
  }
};

}  // namespace

M3D_OP(M3D_OP_NORM, Norm);
M3D_OP(M3D_OP_NORM_GRAD, NormGrad);

}  // namespace m3d::ops
