// Linear layers that read one input, as one product. See m3d/joined_ops.h.
//
// A plain op has the operands of its joined op with one part, so each fusion adds one layer at a time.

#include <m3d/joined_ops.h>

#include <m3d/fusion.hpp>

namespace m3d::fusions {
namespace {

uint32_t parts_of(const Node& node) {
  const int64_t parts = node.attributes().integer("parts");
  node.require(parts >= 0 && parts <= M3D_MOST_PARTS, "it cannot have ", parts, " parts");
  return parts > 0 ? static_cast<uint32_t>(parts) : 1;
}

bool in_fp8(const Node& node) { return node.attributes().boolean("fp8"); }

/// Whether the second is a `plain` node that the first, which is one too or `joined`, has room for.
bool can_join(const Pair& pair, std::string_view plain, std::string_view joined) {
  const std::size_t known = in_fp8(pair.first) ? 1 : 0;
  return pair.second.op() == plain && (pair.first.op() == plain || pair.first.op() == joined) &&
         in_fp8(pair.second) == in_fp8(pair.first) && pair.second.attributes().all().size() == known &&
         pair.first.attributes().all().size() == known + (pair.first.op() == plain ? 0 : 1) &&
         parts_of(pair.first) < M3D_MOST_PARTS && pair.graph().raw()->mode != M3D_MODE_UPDATE;
}

/// Where the second node's layer goes. The backward pass visits the layers last to first.
enum class Order : uint8_t { forward, backward };

/// Applies `op` to the inputs of both. The plain op's input `shared` is the first's alone.
std::vector<Value> join(const Pair& pair, const char* op, uint32_t ports, uint32_t shared, Order order) {
  const uint32_t parts = parts_of(pair.first);
  std::vector<Value> inputs;
  for (uint32_t port = 0, from = 0; port < ports; ++port) {
    if (port != shared && order == Order::backward) inputs.push_back(pair.second.input(port));
    for (uint32_t i = 0; i < (port != shared ? parts : 1); ++i) inputs.push_back(pair.first.input(from++));
    if (port != shared && order == Order::forward) inputs.push_back(pair.second.input(port));
  }
  return pair.graph().apply_all(op, inputs, {{"parts", int64_t{parts} + 1}, {"fp8", in_fp8(pair.first)}});
}

/// The FLOPs of the first input times the matrices from the input `first` on.
double products(const Node& node, uint32_t first) {
  double weights = 0;
  for (uint32_t i = 0; i < parts_of(node); ++i)
    weights += static_cast<double>(node.type(first + i).elements());
  return 2 * static_cast<double>(node.type(0).rows().elements()) * weights;
}

struct LinearJoined {
  static void infer(const Node& node, const Signature& out) {
    const uint32_t parts = parts_of(node);
    const Type x = node.type(0);
    for (uint32_t i = 0; i < parts; ++i) {
      const int64_t outputs = node.type(1 + i).extent(0);
      node.expect(1 + i, Type(x.dtype, {outputs, x.width()}));
      if (node.input_count() > 1 + parts) node.expect(1 + parts + i, Type(x.dtype, {outputs}));
      out.output(x.with_width(outputs));
    }
    out.adjoins(node.input_count(), parts);
  }
  static double flops(const Node& node) { return products(node, 1); }
  static Fused fuse(const Pair& pair) {
    if (!can_join(pair, M3D_OP_LINEAR, M3D_OP_LINEAR_JOINED) ||
        pair.first.input(0).id() != pair.second.input(0).id() ||
        !pair.first.input(1 + parts_of(pair.first)) != !pair.second.input(2))
      return {};
    const std::vector<Value> results = join(pair, M3D_OP_LINEAR_JOINED, 3, 0, Order::forward);
    return {{results.begin(), results.end() - 1}, {results.back()}};
  }
};

struct LinearJoinedInputGrad {
  static void infer(const Node& node, const Signature& out) {
    const uint32_t parts = parts_of(node);
    const Type dx = node.type(0).with_width(node.type(parts).width());
    for (uint32_t i = 0; i < parts; ++i) {
      node.expect(i, dx.with_width(node.type(i).width()));
      node.expect(parts + i, Type(dx.dtype, {node.type(i).width(), dx.width()}));
    }
    node.allow(2 * parts, dx);
    out.output(dx, 2 * parts);
    out.adjoins(0, parts);
  }
  static double flops(const Node& node) { return products(node, parts_of(node)); }
  static Fused fuse(const Pair& pair) {
    if (!can_join(pair, M3D_OP_LINEAR_INPUT_GRAD, M3D_OP_LINEAR_JOINED_INPUT_GRAD) ||
        pair.first.output(0).id() != pair.second.input(2).id())
      return {};
    return {.second = join(pair, M3D_OP_LINEAR_JOINED_INPUT_GRAD, 3, 2, Order::backward)};
  }
};

struct LinearJoinedWeightGrad {
  static void infer(const Node& node, const Signature& out) {
    const uint32_t parts = parts_of(node);
    const Type x = node.type(parts);
    for (uint32_t i = 0; i < parts; ++i) {
      const int64_t outputs = node.type(i).width();
      node.expect(i, x.with_width(outputs));
      node.expect(parts + 1 + i, Type(wide(x.dtype), {outputs, x.width()}));
      if (node.input_count() > 2 * parts + 1) node.expect(2 * parts + 1 + i, Type(wide(x.dtype), {outputs}));
    }
    for (uint32_t port = parts + 1; port < node.input_count(); ++port) out.updates(port);
    out.adjoins(0, parts);
  }
  static double flops(const Node& node) { return products(node, parts_of(node) + 1); }
  static Fused fuse(const Pair& pair) {
    if (!can_join(pair, M3D_OP_LINEAR_WEIGHT_GRAD, M3D_OP_LINEAR_JOINED_WEIGHT_GRAD)) return {};
    const uint32_t parts = parts_of(pair.first);
    if (pair.first.input(parts).id() == pair.second.input(1).id() && pair.first.input(parts + 1) &&
        pair.second.input(2) && !pair.first.input(2 * parts + 1) == !pair.second.input(3))
      join(pair, M3D_OP_LINEAR_JOINED_WEIGHT_GRAD, 4, 1, Order::backward);
    return {};  // It has no outputs.
  }
};

}  // namespace

M3D_OP(M3D_OP_LINEAR_JOINED, LinearJoined);
M3D_OP(M3D_OP_LINEAR_JOINED_INPUT_GRAD, LinearJoinedInputGrad);
M3D_OP(M3D_OP_LINEAR_JOINED_WEIGHT_GRAD, LinearJoinedWeightGrad);
M3D_FUSION(M3D_OP_LINEAR_JOINED, LinearJoined);
M3D_FUSION(M3D_OP_LINEAR_JOINED_INPUT_GRAD, LinearJoinedInputGrad);
M3D_FUSION(M3D_OP_LINEAR_JOINED_WEIGHT_GRAD, LinearJoinedWeightGrad);

}  // namespace m3d::fusions
