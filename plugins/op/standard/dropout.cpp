// Dropout. The mask is computed again for the gradient, so none is stored. See m3d/ops.h.

#include <m3d/dropout.hpp>
#include <m3d/op.hpp>

namespace m3d::ops {
namespace {

struct Dropout {
  static void infer(const Node& node, const Signature& out) {
    const Type x = node.type(0);
    node.require(x.rank >= 2, "it needs a batch of samples, not ", x.str());
    node.expect(1, Type(M3D_INT64, {x.extent(0)}));
    const int64_t first_row = node.attributes().integer("first_row");
    node.require(first_row >= 0, "its first row cannot be ", first_row);
    DropoutMask::check(node.attributes().number("probability"), 1,
                       first_row + x.rows().elements() / std::max<int64_t>(x.extent(0), 1), x.width());
    out.output(x, 0);
  }
  static void gradient(const Node& node, const Backward& back) {
    back.add(node.input(0), node.graph().apply(M3D_OP_DROPOUT, {back.take(node.output(0)), node.input(1)},
                                               node.attributes()));
  }
  /// Along the sequence, so that a shard's rows are consecutive in each sample.
  static void split(const Node& node, const Strategies& strategies) {
    if (node.type(0).rank > 2) strategies.offer({1}, {1});
  }
  static std::vector<Value> share(const Node& node, const Share& share) {
    const Type x = node.type(0);
    int64_t first_row = share.first(0);
    for (uint32_t i = 2; i + 1 < x.rank; ++i) first_row *= x.shape[i];
    return share.apply("first_row", first_row);
  }
};

}  // namespace

M3D_OP(M3D_OP_DROPOUT, Dropout);

}  // namespace m3d::ops
