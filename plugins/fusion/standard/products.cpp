// Epilogues: work that a matrix product can do as it stores its result. See m3d/fused_ops.h.

#include <m3d/fused_ops.h>
#include <m3d/joined_ops.h>

#include <m3d/fusion.hpp>

namespace m3d::fusions {
namespace {

struct Product {
  static double flops(const Node& node) {
    return 2.0 * static_cast<double>(node.type(0).rows().elements()) *
           static_cast<double>(node.type(1).elements());
  }
  /// Checks the inputs (x, w, bias?).
  static Type result(const Node& node) {
    const Type x = node.type(0);
    const int64_t outputs = node.type(1).extent(0);
    node.expect(1, Type(x.dtype, {outputs, x.width()}));
    node.allow(2, Type(x.dtype, {outputs}));
    return x.with_width(outputs);
  }
};

/// Whether the second node applies this function, and the first has only so many attributes.
bool applies(const Pair& pair, std::string_view function, std::size_t attributes = 0) {
  return pair.second.attributes().text("function") == function &&
         pair.first.attributes().all().size() == attributes;
}

/// A gradient's inputs (dy, w) and so many more, which have the type of its results.
Type gradient_type(const Node& node, uint32_t kept) {
  const Type dy = node.type(0);
  const Type dz = dy.with_width(node.type(1).width());
  node.expect(1, Type(dy.dtype, {dy.width(), dz.width()}));
  for (uint32_t i = 0; i < kept; ++i) node.expect(2 + i, dz);
  return dz;
}

struct LinearAdd : Product {
  static void infer(const Node& node, const Signature& out) {
    node.expect(3, result(node));
    out.output(result(node));
  }
  static Fused fuse(const Pair& pair) {
    if (!pair.feeds(M3D_OP_LINEAR, M3D_OP_ADD)) return {};
    const Node& linear = pair.first;
    return {.second = pair.graph().apply_all(
                M3D_OP_LINEAR_ADD, {linear.input(0), linear.input(1), linear.input(2), pair.other()},
                linear.attributes())};
  }
};

struct LinearGelu : Product {
  static void infer(const Node& node, const Signature& out) {
    out.output(result(node));
    if (node.attributes().boolean("keep")) out.output(result(node));
  }
  static Fused fuse(const Pair& pair) {
    if (!pair.feeds(M3D_OP_LINEAR, M3D_OP_ACTIVATION) || !applies(pair, "gelu_tanh") || pair.second.input(1))
      return {};
    const Node& linear = pair.first;
    const std::vector<Value> results = pair.graph().apply_all(
        M3D_OP_LINEAR_GELU, {linear.input(0), linear.input(1), linear.input(2)}, {{"keep", pair.needed(0)}});
    return {{results.begin() + 1, results.end()}, {results[0]}};
  }
};

struct LinearGeluGrad : Product {
  static void infer(const Node& node, const Signature& out) { out.output(gradient_type(node, 1)); }
  static Fused fuse(const Pair& pair) {
    if (!pair.feeds(M3D_OP_LINEAR_INPUT_GRAD, M3D_OP_ACTIVATION_GRAD) || !applies(pair, "gelu_tanh"))
      return {};
    if (pair.first.input(2) || pair.second.input(2)) return {};  // A running sum, or a gate's factor.
    return {.second = pair.graph().apply_all(
                M3D_OP_LINEAR_GELU_GRAD, {pair.first.input(0), pair.first.input(1), pair.second.input(1)})};
  }
};

struct LinearSwiglu {
  static void infer(const Node& node, const Signature& out) {
    const Type x = node.type(0);
    const int64_t outputs = node.type(1).extent(0);
    for (const uint32_t port : {1, 2}) node.expect(port, Type(x.dtype, {outputs, x.width()}));
    for (int i = node.attributes().boolean("keep") ? 3 : 1; i > 0; --i) out.output(x.with_width(outputs));
  }
  static double flops(const Node& node) { return 2 * Product::flops(node); }
  static Fused fuse(const Pair& pair) {
    const Node& both = pair.first;
    if (!pair.feeds(M3D_OP_LINEAR_JOINED, M3D_OP_ACTIVATION) || !applies(pair, "swiglu", 1) ||
        both.input_count() != 3 || pair.second.input(1).id() != both.output(1).id())
      return {};
    const std::vector<Value> results =
        pair.graph().apply_all(M3D_OP_LINEAR_SWIGLU, {both.input(0), both.input(1), both.input(2)},
                               {{"keep", pair.needed(0) || pair.needed(1)}});
    return {{results.begin() + 1, results.end()}, {results[0]}};
  }
};

struct LinearSwigluGrad : Product {
  static void infer(const Node& node, const Signature& out) {
    for (int i = 0; i < 2; ++i) out.output(gradient_type(node, 2));
  }
  static Fused fuse(const Pair& pair) {
    if (!pair.feeds(M3D_OP_LINEAR_INPUT_GRAD, M3D_OP_ACTIVATION_GRAD) || !applies(pair, "swiglu") ||
        pair.first.input(2) || !pair.second.input(2))
      return {};
    return {.second = pair.graph().apply_all(
                M3D_OP_LINEAR_SWIGLU_GRAD,
                {pair.first.input(0), pair.first.input(1), pair.second.input(1), pair.second.input(2)})};
  }
};

}  // namespace

M3D_OP(M3D_OP_LINEAR_ADD, LinearAdd);
M3D_OP(M3D_OP_LINEAR_GELU, LinearGelu);
M3D_OP(M3D_OP_LINEAR_GELU_GRAD, LinearGeluGrad);
M3D_OP(M3D_OP_LINEAR_SWIGLU, LinearSwiglu);
M3D_OP(M3D_OP_LINEAR_SWIGLU_GRAD, LinearSwigluGrad);
M3D_FUSION(M3D_OP_LINEAR_ADD, LinearAdd);
M3D_FUSION(M3D_OP_LINEAR_GELU, LinearGelu);
M3D_FUSION(M3D_OP_LINEAR_GELU_GRAD, LinearGeluGrad);
M3D_FUSION(M3D_OP_LINEAR_SWIGLU, LinearSwiglu);
M3D_FUSION(M3D_OP_LINEAR_SWIGLU_GRAD, LinearSwigluGrad);

}  // namespace m3d::fusions
