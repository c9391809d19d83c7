// Attention. See m3d/ops.h and m3d/cache.h.

#include <m3d/cache.h>

#include <m3d/dropout.hpp>
#include <optional>

#include "placements.hpp"

namespace m3d::ops {
namespace {

/// Checks q, k and v, which start at the input `first`, and returns the type of the log-sum-exps.
Type check_heads(const Node& node, uint32_t first) {
  const Type q = node.type(first);
  const int64_t kv_width = node.type(first + 1).width();
  const int64_t head_size = node.attributes().integer("head_size");
  node.require(
      q.rank == 3 && head_size > 0 && kv_width > 0 && kv_width % head_size == 0 && q.width() % kv_width == 0,
      "heads of ", head_size, " do not fit the queries ", q.str(), " and keys of width ", kv_width);
  node.expect(first + 1, q.with_width(kv_width));
  node.expect(first + 2, q.with_width(kv_width));
  return q.rows().with_width(q.width() / head_size).appended(q.extent(1)).widened();
}

/// Checks the segments, the samples' indices and the slopes, which start at the input `first`.
void check_options(const Node& node, uint32_t first, const Type& lse) {
  const int64_t batch = lse.extent(0);
  const int64_t heads = lse.extent(1);
  const int64_t seq = lse.extent(2);
  node.allow(first, Type(M3D_INT32, {batch, seq}));
  node.allow(first + 1, Type(M3D_INT64, {batch}));
  node.allow(first + 2, Type(lse.dtype, {heads}));
  const double dropout = node.attributes().number("dropout");
  if (dropout == 0) return;
  node.require(static_cast<bool>(node.input(first + 1)), "its dropout needs the samples' indices");
  const int64_t first_head = node.attributes().integer("first_head");
  node.require(first_head >= 0, "its first head cannot be ", first_head);
  DropoutMask::check(dropout, first_head + heads, seq, seq);
}

/// The placement of k and v when q, which is the input `first`, is sharded by heads. None if the ranks do not
/// divide the heads. A single kv head is replicated.
std::optional<m3d_placement> kv_placement(const Node& node, uint32_t first, int64_t parts) {
  const int64_t head_size = node.attributes().integer("head_size");
  const int64_t heads = node.type(first).width() / head_size;
  const int64_t kv_heads = node.type(first + 1).width() / head_size;
  if (kv_heads % parts == 0) return last;
  if (kv_heads == 1 && heads % parts == 0) return replicate;
  return std::nullopt;
}

struct Attention {
  static void infer(const Node& node, const Signature& out) {
    const Type lse = check_heads(node, 0);
    check_options(node, 3, lse);
    out.output(node.type(0));
    out.output(lse);
  }
  static void gradient(const Node& node, const Backward& back) {
    node.require(!back.take(node.output(1)), "its log-sum-exps have no gradient");
    node.require(!back.wanted(node.input(5)), "its slopes cannot be trained");
    const std::vector<Value> gradients =
        node.graph().apply_all(M3D_OP_ATTENTION_GRAD,
                               {back.take(node.output(0)), node.input(0), node.input(1), node.input(2),
                                node.output(0), node.output(1), node.input(3), node.input(4), node.input(5)},
                               node.attributes());
    for (uint32_t i = 0; i < 3; ++i) back.add(node.input(i), gradients[i]);
  }
  /// Two matrix products over all scores, or over half of them if attention is causal.
  static double flops(const Node& node) {
    const Type q = node.type(0);
    return (node.attributes().boolean("causal") ? 2.0 : 4.0) * static_cast<double>(q.elements()) *
           static_cast<double>(q.extent(1));
  }
  static void split(const Node& node, const Strategies& strategies) {
    const std::optional<m3d_placement> kv = kv_placement(node, 0, strategies.parts());
    if (kv) strategies.offer({last, *kv, *kv, replicate, replicate, 0}, {last, 1});
  }
  /// Only dropout's mask depends on a head's number, so without it a shard needs no attribute.
  static std::vector<Value> share(const Node& node, const Share& share) {
    const bool drops = node.attributes().number("dropout") != 0;
    return share.apply("first_head", drops ? share.first(0) / node.attributes().integer("head_size") : 0);
  }
};

struct AttentionGrad {
  static void infer(const Node& node, const Signature& out) {
    node.expect(5, check_heads(node, 1));
    node.expect(0, node.type(1));
    node.expect(4, node.type(1));
    check_options(node, 6, node.type(5));
    for (const uint32_t port : {1, 2, 3}) out.output(node.type(port));
  }
  /// Four products. A kernel that computes the scores again gets no credit for the fifth.
  static double flops(const Node& node) { return 2 * Attention::flops(node); }
  static void split(const Node& node, const Strategies& strategies) {
    const std::optional<m3d_placement> kv = kv_placement(node, 1, strategies.parts());
    if (!kv) return;
    const m3d_placement dkv = *kv == replicate ? partial : last;
    strategies.offer({last, last, *kv, *kv, last, 1, replicate, replicate, 0}, {last, dkv, dkv});
  }
  static std::vector<Value> share(const Node& node, const Share& share) {
    return Attention::share(node, share);
  }
};

struct CachedAttention {
  static void infer(const Node& node, const Signature& out) {
    const Type lse = check_heads(node, 0);
    const int64_t batch = lse.extent(0);
    const int64_t head_size = node.attributes().integer("head_size");
    const Type cache(node.type(0).dtype,
                     {batch, node.type(1).width() / head_size, node.type(4).extent(-2), head_size});
    node.expect(3, Type(M3D_INT32, {batch, 1}));
    for (const uint32_t port : {4, 5}) {
      node.expect(port, cache);
      out.updates(port);
    }
    node.allow(6, Type(lse.dtype, {lse.extent(1)}));
    out.output(node.type(0));
  }
  /// With the cache half full.
  static double flops(const Node& node) {
    return 2 * static_cast<double>(node.type(0).elements()) * static_cast<double>(node.type(4).extent(2));
  }
};

}  // namespace

M3D_OP(M3D_OP_ATTENTION, Attention);
M3D_OP(M3D_OP_ATTENTION_GRAD, AttentionGrad);
M3D_OP(M3D_OP_CACHED_ATTENTION, CachedAttention);

}  // namespace m3d::ops
