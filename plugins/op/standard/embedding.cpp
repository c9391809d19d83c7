// Table look-up. See m3d/ops.h.

#include "placements.hpp"

namespace m3d::ops {
namespace {

struct Embedding {
  static void infer(const Node& node, const Signature& out) {
    const Type table = node.type(0);
    node.require(table.rank >= 2, "the table must have rows, not be ", table.str());
    node.expect(1, node.type(1).with_dtype(M3D_INT32));
    out.output(node.type(1).with_dtype(table.dtype).appended(table.width()));
  }
  static void gradient(const Node& node, const Backward& back) {
    node.graph().apply(M3D_OP_EMBEDDING_GRAD,
                       {back.take(node.output(0)), node.input(1), back.accumulator(node.input(0))},
                       node.attributes());
  }
  /// A rank that lacks an id's row gives zeros, so a table sharded by rows gives a Partial result.
  static void split(const Node& node, const Strategies& strategies) {
    if (node.type(0).rank == 2) strategies.offer({0}, {partial});
    for (m3d_placement rows = 0; rows < static_cast<m3d_placement>(node.type(1).rank); ++rows)
      strategies.offer({replicate, rows}, {rows});
  }
  static std::vector<Value> share(const Node& /*node*/, const Share& share) {
    return share.apply("first_row", share.first(0));
  }
};

struct EmbeddingGrad {
  static void infer(const Node& node, const Signature& out) {
    const Type dy = node.type(0);
    node.expect(1, dy.rows().with_dtype(M3D_INT32));
    node.expect(2, node.type(2).with_width(dy.width()).with_dtype(wide(dy.dtype)));
    out.updates(2);
  }
  static void split(const Node& node, const Strategies& strategies) {
    if (node.type(2).rank == 2) strategies.offer({replicate, replicate, 0});
    strategies.by_rows([&](m3d_placement rows) { strategies.offer({rows, rows, partial}); });
  }
  static std::vector<Value> share(const Node& /*node*/, const Share& share) {
    return share.apply("first_row", share.first(2));
  }
};

}  // namespace

M3D_OP(M3D_OP_EMBEDDING, Embedding);
M3D_OP(M3D_OP_EMBEDDING_GRAD, EmbeddingGrad);

}  // namespace m3d::ops
