// The same elements in another shape. See m3d/ops.h.

#include <m3d/op.hpp>
#include <m3d/reshape.hpp>
#include <numeric>

namespace m3d::ops {
namespace {

std::vector<int64_t> shape_of(const Type& type) { return {type.shape, type.shape + type.rank}; }

/// The dimension of y along which its elements are sharded as x's are along `dimension`, or -1.
int counterpart(const Type& x, int dimension, const Type& y) {
  const int64_t outer = std::accumulate(x.shape, x.shape + dimension, int64_t{1}, std::multiplies());
  int64_t before = 1;
  for (int i = 0; i < static_cast<int>(y.rank); before *= y.shape[i++]) {
    if (before == outer && y.shape[i] == x.shape[dimension]) return i;
  }
  return -1;
}

struct Reshape {
  static void infer(const Node& node, const Signature& out) {
    const Type x = node.type(0);
    node.require(M3D_DTYPE_BITS(x.dtype) % 8 == 0, "the elements of ", x.str(), " are not whole bytes");
    node.require(x.count == 0, "its input cannot be counted");
    const int64_t rank = node.attributes().integer("rank");
    node.require(rank >= 0 && rank <= M3D_MAX_RANK, "a tensor cannot have ", rank, " dimensions");
    Type y(x.dtype, {});
    for (int64_t i = 0; i < rank; ++i) {
      y = y.appended(node.attributes().integer(extent_names.at(i)));
      node.require(y.width() >= 0, "a dimension cannot have the length ", y.width());
    }
    node.require(y.elements() == x.elements(), x.str(), " cannot become ", y.str());
    out.output(y, 0);
  }
  static void gradient(const Node& node, const Backward& back) {
    back.add(node.input(0), reshape(back.take(node.output(0)), shape_of(node.type(0))));
  }
  /// Along the dimensions that stay as they are. A merged or divided one might have misaligned shards.
  static void split(const Node& node, const Strategies& strategies) {
    for (int i = 0; i < static_cast<int>(node.type(0).rank); ++i) {
      if (const int kept = counterpart(node.type(0), i, node.output(0).type()); kept >= 0)
        strategies.offer({i}, {kept});
    }
  }
  static std::vector<Value> share(const Node& node, const Share& share) {
    const Type local = node.type(0);
    const Type y = node.output(0).type();
    const int sharded = share.placement(0);
    Type x = local;
    x.shape[sharded] = y.elements() / (local.elements() / local.shape[sharded]);
    std::vector<int64_t> shape = shape_of(y);
    shape.at(counterpart(x, sharded, y)) = local.shape[sharded];
    return {reshape(node.input(0), shape)};
  }
};

}  // namespace

M3D_OP(M3D_OP_RESHAPE, Reshape);

}  // namespace m3d::ops
