// The output layer, fused with its loss, and Megatron's vocabulary-parallel form of that loss. See m3d/ops.h.

#include <m3d/reshape.hpp>

#include "placements.hpp"

namespace m3d::ops {
namespace {

/// Checks x, w, bias and targets, which start at the input `first`, and returns the losses' type.
Type check_head(const Node& node, uint32_t first) {
  const Type x = node.type(first);
  const int64_t vocab = node.type(first + 1).extent(0);
  node.expect(first + 1, Type(x.dtype, {vocab, x.width()}));
  node.allow(first + 2, Type(x.dtype, {vocab}));
  node.expect(first + 3, x.rows().with_dtype(M3D_INT32));
  return x.rows().widened();
}

double logit_flops(const Node& node, uint32_t first) {
  return 2.0 * static_cast<double>(node.type(first).elements()) *
         static_cast<double>(node.type(first + 1).extent(0));
}

/// The results of `split_cross_entropy` for this rank's shard of w, where x is the input `first`.
/// The ranks all-gather only two numbers for each row.
std::vector<Value> share_vocabulary(const Node& node, const Share& share, uint32_t first, Value dlosses) {
  const Graph& graph = node.graph();
  const Attribute first_class("first_class", share.first(first + 1));
  const Value targets = node.input(first + 3);
  const Value logits =
      graph.apply(M3D_OP_LINEAR, {node.input(first), node.input(first + 1), node.input(first + 2)});
  const Value statistics = graph.apply(M3D_OP_LOGIT_STATISTICS, {logits, targets}, {first_class});
  return graph.apply_all(M3D_OP_SPLIT_CROSS_ENTROPY, {logits, targets, share.gather(statistics), dlosses},
                         {first_class});
}

struct LinearCrossEntropy {
  static void infer(const Node& node, const Signature& out) { out.output(check_head(node, 0)); }
  static void gradient(const Node& node, const Backward& back) {
    const std::vector<Value> results = node.graph().apply_all(
        M3D_OP_LINEAR_CROSS_ENTROPY_GRAD,
        {back.take(node.output(0)), node.input(0), node.input(1), node.input(2), node.input(3),
         back.accumulator(node.input(1)), back.accumulator(node.input(2))});
    back.add(node.input(0), results[0]);
    back.recomputed(node.output(0), results[1]);
  }
  static double flops(const Node& node) { return logit_flops(node, 0); }
  static void split(const Node& /*node*/, const Strategies& strategies) {
    strategies.offer({replicate, 0, 0}, {replicate});
    strategies.by_rows([&](m3d_placement rows) {
      strategies.offer({rows, replicate, replicate, rows}, {rows});
    });
  }
  static std::vector<Value> share(const Node& node, const Share& share) {
    return share.placement(1) == replicate ? share.apply() : share_vocabulary(node, share, 0, {});
  }
};

struct LinearCrossEntropyGrad {
  static void infer(const Node& node, const Signature& out) {
    node.expect(0, check_head(node, 1));
    node.allow(5, node.type(2).widened());
    node.allow(6, node.type(2).rows().widened());
    out.updates(5);
    out.updates(6);
    out.output(node.type(1));
    out.output(node.type(0));
  }
  /// The logits, dx and dw.
  static double flops(const Node& node) { return (node.input(5) ? 3 : 2) * logit_flops(node, 1); }
  static void split(const Node& node, const Strategies& strategies) {
    strategies.offer({replicate, replicate, 0, 0, replicate, 0, 0}, {partial, replicate});
    for (m3d_placement rows = 0; rows < static_cast<m3d_placement>(node.type(0).rank); ++rows) {
      strategies.offer({rows, rows, replicate, replicate, rows, partial, partial}, {rows, rows});
    }
  }
  static std::vector<Value> share(const Node& node, const Share& share) {
    if (share.placement(2) == replicate) return share.apply();
    const std::vector<Value> results = share_vocabulary(node, share, 1, node.input(0));
    const Value dlogits = results[1];
    if (node.input(5) || node.input(6))
      node.graph().apply(M3D_OP_LINEAR_WEIGHT_GRAD, {dlogits, node.input(1), node.input(5), node.input(6)});
    return {node.graph().apply(M3D_OP_LINEAR_INPUT_GRAD, {dlogits, node.input(2)}), results[0]};
  }
};

/// Checks the logits and the targets, and returns the losses' type.
Type check_logits(const Node& node) {
  const Type logits = node.type(0);
  node.require(logits.width() > 0, "it needs at least one class, not ", logits.str());
  node.expect(1, logits.rows().with_dtype(M3D_INT32));
  return logits.rows().widened();
}

struct LogitStatistics {
  static void infer(const Node& node, const Signature& out) { out.output(check_logits(node).appended(2)); }
};

struct SplitCrossEntropy {
  static void infer(const Node& node, const Signature& out) {
    const Type losses = check_logits(node);
    Type statistics(losses.dtype, {std::max<int64_t>(node.type(2).extent(0), 1)});
    for (uint32_t i = 0; i < losses.rank; ++i) statistics = statistics.appended(losses.shape[i]);
    node.expect(2, statistics.appended(2));
    node.require(node.type(2).count == 0, "its statistics cannot be counted");
    node.allow(3, losses);
    out.output(losses);
    if (node.input(3)) out.output(node.type(0), 0);
  }
};

/// `split_cross_entropy` with one shard, so it needs no kernel.
struct CrossEntropy {
  static void infer(const Node& node, const Signature& out) {
    node.require(node.type(0).count == 0, "its logits cannot be counted");
    out.output(check_logits(node));
  }
  static void gradient(const Node& node, const Backward& back) {
    const std::vector<Value> results = in_one_part(node, back.take(node.output(0)));
    back.add(node.input(0), results[1]);
    back.recomputed(node.output(0), results[0]);
  }
  static std::vector<Value> expand(const Node& node) { return in_one_part(node, {}); }

 private:
  static std::vector<Value> in_one_part(const Node& node, Value dlosses) {
    const Value statistics = node.graph().apply(M3D_OP_LOGIT_STATISTICS, {node.input(0), node.input(1)});
    const Type type = statistics.type();
    std::vector<int64_t> stacked{1};
    stacked.insert(stacked.end(), type.shape, type.shape + type.rank);
    return node.graph().apply_all(M3D_OP_SPLIT_CROSS_ENTROPY,
                                  {node.input(0), node.input(1), reshape(statistics, stacked), dlosses});
  }
};

}  // namespace

M3D_OP(M3D_OP_CROSS_ENTROPY, CrossEntropy);
M3D_OP(M3D_OP_LINEAR_CROSS_ENTROPY, LinearCrossEntropy);
M3D_OP(M3D_OP_LINEAR_CROSS_ENTROPY_GRAD, LinearCrossEntropyGrad);
M3D_OP(M3D_OP_LOGIT_STATISTICS, LogitStatistics);
M3D_OP(M3D_OP_SPLIT_CROSS_ENTROPY, SplitCrossEntropy);

}  // namespace m3d::ops
