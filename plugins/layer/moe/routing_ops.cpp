// The ops that pick experts, and take tokens to them and back. See ops.hpp.
//
// Routing is cheap, so it offers no sharding strategies: it is replicated, and all ranks choose alike.

#include <m3d/op.hpp>

#include "ops.hpp"

namespace m3d::moe {
namespace {

Type logits_at(const Node& node, uint32_t port) {
  node.expect(port, node.type(port).widened());
  return node.type(port);
}

/// The type of the choices or places at a port.
Type choices_at(const Node& node, uint32_t port) {
  const Type choices = node.type(port);
  node.expect(port, choices.with_dtype(M3D_INT32));
  node.require(choices.elements() <= INT32_MAX, "int32 cannot number the rows for ", choices.str());
  return choices;
}

int64_t experts_of(const Node& node) {
  const int64_t experts = node.attributes().integer("experts");
  node.require(experts > 0, "it needs at least one expert, not ", experts);
  return experts;
}

struct Route {
  static void infer(const Node& node, const Signature& out) {
    const Type logits = logits_at(node, 0);
    const int64_t top_k = node.attributes().integer("top_k");
    node.require(top_k > 0 && top_k <= logits.width(), "it cannot pick ", top_k, " of ", logits.str());
    out.output(logits.with_width(top_k).with_dtype(M3D_INT32));
    out.output(logits.with_width(top_k));
  }
  static void gradient(const Node& node, const Backward& back) {
    back.add(node.input(0),
             node.graph().apply(op::route_grad, {back.take(node.output(1)), node.input(0), node.output(0)},
                                {{"normalize", node.attributes().boolean("normalize")}}));
  }
};

struct RouteGrad {
  static void infer(const Node& node, const Signature& out) {
    const Type logits = logits_at(node, 1);
    const Type gates = logits.with_width(node.type(0).width());
    node.expect(0, gates);
    node.expect(2, gates.with_dtype(M3D_INT32));
    out.output(logits);
  }
};

struct Loads {
  static void infer(const Node& node, const Signature& out) {
    const Type choices = choices_at(node, 0);
    node.require(choices.rank == 3, "its choices must be [batch, seq, k], not ", choices.str());
    node.allow(1, choices.rows());
    out.output(Type(wide(node.graph().dtype()), {choices.extent(0), experts_of(node)}));
  }
};

/// Checks (logits, loads, padding?) from a port on, and returns the logits' type.
Type check_balance(const Node& node, uint32_t first) {
  const Type logits = logits_at(node, first);
  node.require(logits.rank == 3, "its logits must be [batch, seq, experts], not ", logits.str());
  node.expect(first + 1, Type(logits.dtype, {logits.extent(0), logits.width()}));
  node.allow(first + 2, logits.rows().with_dtype(M3D_INT32));
  return logits;
}

struct Balance {
  static void infer(const Node& node, const Signature& out) { out.output(check_balance(node, 0).rows()); }
  static void gradient(const Node& node, const Backward& back) {
    back.add(node.input(0),
             node.graph().apply(op::balance_grad,
                                {back.take(node.output(0)), node.input(0), node.input(1), node.input(2)},
                                {{"by_targets", node.attributes().boolean("by_targets")}}));
  }
};

struct BalanceGrad {
  static void infer(const Node& node, const Signature& out) {
    const Type logits = check_balance(node, 1);
    node.expect(0, logits.rows());
    out.output(logits);
  }
};

struct Sort {
  static void infer(const Node& node, const Signature& out) {
    out.output(choices_at(node, 0));
    out.output(Type(M3D_INT64, {experts_of(node), 2}));
  }
};

/// The types that go with the places at port 1, for the dtype and width at port 0.
struct Routed {
  explicit Routed(const Node& node) : Routed(node.type(0), choices_at(node, 1)) {}
  Routed(const Type& like, const Type& places)
      : tokens(places.with_width(like.width()).with_dtype(like.dtype)),
        rows(like.dtype, {places.elements(), like.width()}),
        gates(places.with_dtype(wide(like.dtype))) {}

  Type tokens;
  Type rows;
  Type gates;
};

struct Dispatch {
  static void infer(const Node& node, const Signature& out) {
    const Routed types(node);
    node.expect(0, types.tokens);
    node.allow(2, types.gates);
    out.output(types.rows);
  }
  static void gradient(const Node& node, const Backward& back) {
    node.require(!back.wanted(node.input(2)), "its gates cannot be trained");
    back.add(node.input(0),
             node.graph().apply(op::combine, {back.take(node.output(0)), node.input(1), node.input(2)}));
  }
};

struct Combine {
  static void infer(const Node& node, const Signature& out) {
    const Routed types(node);
    node.expect(0, types.rows);
    node.allow(2, types.gates);
    out.output(types.tokens);
  }
  static void gradient(const Node& node, const Backward& back) {
    const Value dy = back.take(node.output(0));
    back.add(node.input(2), node.graph().apply(op::gates_grad, {node.input(0), node.input(1), dy}));
    back.add(node.input(0), node.graph().apply(op::dispatch, {dy, node.input(1), node.input(2)}));
  }
  /// It is linear in the rows, so Partial rows give a Partial result, and the all-reduce is of one vector for
  /// each token and not k.
  static void split(const Node& /*node*/, const Strategies& strategies) {
    strategies.offer({Strategies::partial}, {Strategies::partial});
  }
};

struct GatesGrad {
  static void infer(const Node& node, const Signature& out) {
    const Routed types(node);
    node.expect(0, types.rows);
    node.expect(2, types.tokens);
    out.output(types.gates);
  }
  static void split(const Node& node, const Strategies& strategies) { Combine::split(node, strategies); }
};

}  // namespace

M3D_OP(op::route, Route);
M3D_OP(op::route_grad, RouteGrad);
M3D_OP(op::loads, Loads);
M3D_OP(op::balance, Balance);
M3D_OP(op::balance_grad, BalanceGrad);
M3D_OP(op::sort, Sort);
M3D_OP(op::dispatch, Dispatch);
M3D_OP(op::combine, Combine);
M3D_OP(op::gates_grad, GatesGrad);

}  // namespace m3d::moe
