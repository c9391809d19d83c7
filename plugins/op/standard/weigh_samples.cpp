// A weight for each sample. See m3d/task.h.

#include <m3d/task.h>

#include <m3d/op.hpp>
#include <m3d/reshape.hpp>

namespace m3d::ops {
namespace {

struct WeighSamples {
  static void infer(const Node& node, const Signature& out) {
    node.expect(1, Type(M3D_FP64, {node.type(0).extent(0)}));
    out.output(node.type(0));
  }
  static void gradient(const Node& node, const Backward& back) {
    back.add(node.input(0),
             node.graph().apply(M3D_OP_WEIGH_SAMPLES, {back.take(node.output(0)), node.input(1)}));
  }
  /// Each sample is scaled as one wide head, so the op needs no kernel.
  static std::vector<Value> expand(const Node& node) {
    const Graph graph = node.graph();
    const Type type = node.type(0);
    const Value weights = graph.apply(M3D_OP_CONVERT, {node.input(1)}, {{"dtype", type.dtype}});
    const Value flat = reshape(node.input(0), {1, type.elements()});
    const Value scaled = graph.apply(M3D_OP_SCALE_HEADS, {flat, weights});
    return {reshape(scaled, {type.shape, type.shape + type.rank})};
  }
};

}  // namespace

M3D_OP(M3D_OP_WEIGH_SAMPLES, WeighSamples);

}  // namespace m3d::ops
