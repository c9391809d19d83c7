// Linear maps with other weights for each group of rows. See ops.hpp.

#include <m3d/op.hpp>
#include <m3d/reshape.hpp>

#include "ops.hpp"

namespace m3d::moe {
namespace {

/// Checks the groups at a port, and returns how many there are.
int64_t groups_at(const Node& node, uint32_t port) {
  node.expect(port, Type(M3D_INT64, {node.type(port).extent(0), 2}));
  return node.type(port).extent(0);
}

Type rows_at(const Node& node, uint32_t port) {
  node.require(node.type(port).rank == 2, "input ", port, " must be [rows, n], not ", node.type(port).str());
  return node.type(port);
}

/// What the three products share.
template <const Grouped& Form>
struct Product {
  static int64_t groups(const Node& node) { return groups_at(node, Form.groups_port); }

  /// Checks that all groups have operands like the first one's, and that those have these types.
  static void check(const Node& node, const Type& matrix) {
    node.require(node.attributes().integer("bound") > 0, "its bound must be positive");
    const int64_t count = groups(node);
    node.require(node.input_count() <= Form.bias_port(count, count),
                 "it has more inputs than its groups take");
    const auto like = [&](uint32_t first, uint32_t port, const Type& type) {
      if (node.input(first)) return node.expect(port, type);
      node.require(!node.input(port), "input ", port, " is given for only some groups");
    };
    for (int64_t group = 0; group < count; ++group) {
      like(Form.matrix_port(0), Form.matrix_port(group), matrix);
      like(Form.bias_port(0, count), Form.bias_port(group, count), matrix.rows());
    }
  }

  static double flops(const Node& node) {
    const Value matrix = node.input(Form.matrix_port(0));
    if (!matrix) return 0;
    return 2 * static_cast<double>(node.type(0).extent(0)) * static_cast<double>(matrix.type().elements());
  }

  /// The placements of all inputs, from those of the plain op's.
  static std::vector<m3d_placement> for_each_group(const Node& node, std::vector<m3d_placement> rows,
                                                   m3d_placement matrix, m3d_placement bias) {
    rows.push_back(Strategies::replicate);
    rows.insert(rows.end(), groups(node), matrix);
    rows.insert(rows.end(), groups(node), bias);
    return rows;
  }

  /// The plain op on a counted copy of each group, which any device can run. The copies are short-lived.
  static std::vector<Value> expand(const Node& node) {
    const Graph& graph = node.graph();
    const int64_t count = groups(node);
    const Value all = node.input(Form.groups_port);
    const Value flat = reshape(all, {2 * count});
    Value result;
    for (int64_t group = 0; group < count; ++group) {
      const Value size =
          reshape(graph.apply(M3D_OP_SLICE, {flat}, {{"first", 2 * group + 1}, {"length", 1}}), {});
      std::vector<Value> inputs(Form.groups_port);
      for (uint32_t port = 0; port < Form.groups_port; ++port) {
        inputs[port] = graph.apply(op::take_group, {node.input(port), all, size},
                                   {{"group", group}, {"bound", node.attributes().integer("bound")}});
      }
      inputs.push_back(node.input(Form.matrix_port(group)));
      inputs.push_back(node.input(Form.bias_port(group, count)));
      const Value part = graph.apply(Form.plain, inputs);
      if (!part) continue;
      const Value made = graph.apply(op::put_group, {part, all, result},
                                     {{"group", group}, {"rows", node.type(0).extent(0)}});
      if (made) result = made;
    }
    return result ? std::vector{result} : std::vector<Value>();
  }
};

struct Linear : Product<forward> {
  static void infer(const Node& node, const Signature& out) {
    const Type x = rows_at(node, 0);
    const int64_t outputs = node.type(forward.matrix_port(0)).extent(0);
    check(node, Type(x.dtype, {outputs, x.width()}));
    out.output(x.with_width(outputs));
  }
  static void gradient(const Node& node, const Backward& back) {
    const Value dy = back.take(node.output(0));
    std::vector<Value> for_weights{dy, node.input(0), node.input(1)};
    for (uint32_t port = forward.matrix_port(0); port < node.input_count(); ++port)
      for_weights.push_back(back.accumulator(node.input(port)));
    node.graph().apply(M3D_OP_GROUPED_LINEAR_WEIGHT_GRAD, for_weights, node.attributes());

    std::vector<Value> for_input{dy, node.input(1)};
    for (int64_t group = 0; group < groups(node); ++group)
      for_input.push_back(node.input(forward.matrix_port(group)));
    back.add(node.input(0),
             node.graph().apply(M3D_OP_GROUPED_LINEAR_INPUT_GRAD, for_input, node.attributes()));
  }
  /// Column-parallel and row-parallel, as the plain ops are, here and in the gradients.
  static void split(const Node& node, const Strategies& strategies) {
    strategies.offer(for_each_group(node, {Strategies::replicate}, 0, 0), {Strategies::last});
    strategies.offer(for_each_group(node, {Strategies::last}, 1, Strategies::partial), {Strategies::partial});
  }
};

struct LinearInputGrad : Product<input_grad> {
  static void infer(const Node& node, const Signature& out) {
    const Type dy = rows_at(node, 0);
    const int64_t inputs = node.type(input_grad.matrix_port(0)).width();
    check(node, Type(dy.dtype, {dy.width(), inputs}));
    node.require(!node.input(input_grad.bias_port(0, groups(node))), "it takes no biases");
    out.output(dy.with_width(inputs));
  }
  static void split(const Node& node, const Strategies& strategies) {
    strategies.offer(for_each_group(node, {Strategies::last}, 0, Strategies::replicate),
                     {Strategies::partial});
    strategies.offer(for_each_group(node, {Strategies::replicate}, 1, Strategies::replicate),
                     {Strategies::last});
  }
};

struct LinearWeightGrad : Product<weight_grad> {
  static void infer(const Node& node, const Signature& out) {
    const Type dy = rows_at(node, 0);
    node.expect(1, dy.with_width(node.type(1).width()));
    check(node, Type(wide(dy.dtype), {dy.width(), node.type(1).width()}));
    for (uint32_t port = weight_grad.matrix_port(0); port < node.input_count(); ++port) out.updates(port);
  }
  static void split(const Node& node, const Strategies& strategies) {
    strategies.offer(for_each_group(node, {Strategies::last, Strategies::replicate}, 0, 0));
    strategies.offer(
        for_each_group(node, {Strategies::replicate, Strategies::last}, 1, Strategies::replicate));
  }
};

/// Checks the rows at port 0 and the attribute `group`, and returns the type of as many such rows as another
/// attribute says.
Type resized(const Node& node, const char* attribute) {
  const Type from = rows_at(node, 0);
  const int64_t group = node.attributes().integer("group");
  node.require(group >= 0 && group < groups_at(node, 1), "there is no group ", group);
  return {from.dtype, {node.attributes().integer(attribute), from.width()}};
}

struct TakeGroup {
  static void infer(const Node& node, const Signature& out) {
    Type part = resized(node, "bound");
    node.expect(2, Type(M3D_INT64, {}));
    part.count = node.input(2).id();
    out.output(part);
  }
};

struct PutGroup {
  static void infer(const Node& node, const Signature& out) {
    const Type y = resized(node, "rows");
    node.allow(2, y);
    out.updates(2);
    if (!node.input(2)) out.output(y);
  }
};

}  // namespace

M3D_OP(M3D_OP_GROUPED_LINEAR, Linear);
M3D_OP(M3D_OP_GROUPED_LINEAR_INPUT_GRAD, LinearInputGrad);
M3D_OP(M3D_OP_GROUPED_LINEAR_WEIGHT_GRAD, LinearWeightGrad);
M3D_OP(op::take_group, TakeGroup);
M3D_OP(op::put_group, PutGroup);

}  // namespace m3d::moe
