// The copies with which the host shards tensors and reassembles them. See m3d/ops.h.

#include <m3d/op.hpp>

namespace m3d::ops {
namespace {

/// Checks x, and returns the attribute `dimension`.
int check_dimension(const Node& node) {
  const Type x = node.type(0);
  const int64_t dimension = node.attributes().integer("dimension");
  node.require(M3D_DTYPE_BITS(x.dtype) % 8 == 0, "the elements of ", x.str(), " are not whole bytes");
  node.require(dimension >= 0 && dimension < x.rank, x.str(), " has no dimension ", dimension);
  return static_cast<int>(dimension);
}

/// The type of `length` of `tensor`'s entries from the attribute `first` on, which must all be there.
Type slice_of(const Node& node, Type tensor, int dimension, int64_t length) {
  const int64_t first = node.attributes().integer("first");
  node.require(first >= 0 && length >= 0 && length <= tensor.extent(dimension) - first, tensor.str(),
               " lacks ", length, " entries from ", first, " on in dimension ", dimension);
  tensor.shape[dimension] = length;
  if (dimension == 0) tensor.count = 0;
  return tensor;
}

struct Slice {
  static void infer(const Node& node, const Signature& out) {
    out.output(slice_of(node, node.type(0), check_dimension(node), node.attributes().integer("length")));
  }
};

struct Paste {
  static void infer(const Node& node, const Signature& out) {
    const int dimension = check_dimension(node);
    node.expect(0, slice_of(node, node.type(1), dimension, node.type(0).extent(dimension)));
    out.updates(1);
  }
};

struct Regroup {
  static void infer(const Node& node, const Signature& out) {
    check_dimension(node);
    const int64_t parts = node.attributes().integer("parts");
    node.require(parts > 0, "it needs at least one part, not ", parts);
    out.output(node.type(0));
  }
};

}  // namespace

M3D_OP(M3D_OP_SLICE, Slice);
M3D_OP(M3D_OP_PASTE, Paste);
M3D_OP(M3D_OP_REGROUP, Regroup);

}  // namespace m3d::ops
