// Rotation of channel pairs. See m3d/ops.h.

#include <m3d/op.hpp>

namespace m3d::ops {
namespace {

struct Rotate {
  static void infer(const Node& node, const Signature& out) {
    const Type x = node.type(0);
    const Type table = node.type(2);
    const int64_t head_size = node.attributes().integer("head_size");
    node.expect(1, x.rows().with_dtype(M3D_INT32));
    node.expect(2, Type(wide(x.dtype), {table.extent(0), 2, table.width()}));
    node.require(
        head_size > 0 && x.width() % head_size == 0 && 2 * table.width() <= head_size && table.extent(0) > 0,
        "heads of ", head_size, " do not fit ", x.str(), " and the table ", table.str());
    out.output(x, 0);
  }
  /// The transpose of a rotation is its inverse.
  static void gradient(const Node& node, const Backward& back) {
    node.require(!back.wanted(node.input(2)), "its table cannot be trained");
    const Attributes given = node.attributes();
    const Value dx =
        node.graph().apply(M3D_OP_ROTATE, {back.take(node.output(0)), node.input(1), node.input(2)},
                           {{"head_size", given.integer("head_size")},
                            {"interleaved", given.boolean("interleaved")},
                            {"inverse", !given.boolean("inverse")}});
    back.add(node.input(0), dx);
  }
  static void split(const Node& node, const Strategies& strategies) {
    const int64_t heads = node.type(0).width() / node.attributes().integer("head_size");
    if (heads % strategies.parts() == 0) strategies.offer({Strategies::last}, {Strategies::last});
  }
};

}  // namespace

M3D_OP(M3D_OP_ROTATE, Rotate);

}  // namespace m3d::ops
