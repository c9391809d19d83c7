// Neighbours that can each work on a row while it is in registers. See m3d/fused_ops.h and
// m3d/fused_embedding.h.

#include <m3d/fused_embedding.h>
#include <m3d/fused_ops.h>

#include <m3d/fusion.hpp>

namespace m3d::fusions {
namespace {

/// Applies an op with the attributes of both nodes.
std::vector<Value> apply(const Pair& pair, const char* op, const std::vector<Value>& inputs) {
  std::vector<m3d_attribute> both;
  for (const Node* node : {&pair.first, &pair.second})
    std::ranges::copy(node->attributes().all(), std::back_inserter(both));
  return pair.graph().apply_all(op, inputs, {both.data(), both.size()});
}

Type sample_indices(const Type& x) { return {M3D_INT64, {x.extent(0)}}; }

/// The type of `embedding` on the table at this port, with the ids at the next.
Type looked_up(const Node& node, uint32_t port) {
  const Type table = node.type(port);
  const Type ids = node.type(port + 1);
  node.expect(port + 1, ids.with_dtype(M3D_INT32));
  return ids.with_dtype(table.dtype).appended(table.width());
}

struct EmbeddingAdd {
  static void infer(const Node& node, const Signature& out) {
    const Type y = looked_up(node, 0);
    node.expect(2, y);
    out.output(y, 2);
  }
  static Fused fuse(const Pair& pair) {
    if (!pair.feeds(M3D_OP_EMBEDDING, M3D_OP_ADD)) return {};
    return {.second =
                apply(pair, M3D_OP_EMBEDDING_ADD, {pair.first.input(0), pair.first.input(1), pair.other()})};
  }
};

/// It grows from `embedding_add` by one neighbour at a time.
struct EmbeddingAddNorm {
  enum Port : uint8_t { table, ids, other, other_ids, samples, gain, bias, ports };

  static void infer(const Node& node, const Signature& out) {
    const Type total = looked_up(node, table);
    const Type term = node.input(other_ids) ? looked_up(node, other) : node.type(other);
    node.require(term == total, "it cannot add ", term.str(), " to ", total.str());
    node.allow(samples, sample_indices(total));
    out.output(total, node.input(other_ids) ? M3D_NO_INPUT : uint32_t{other});
    if (!node.input(gain)) return;
    node.expect(gain, Type(total.dtype, {total.width()}));
    node.allow(bias, node.type(gain));
    out.output(total);
    out.output(total.with_width(2).widened());
  }
  static Fused fuse(const Pair& pair) {
    if (adds_lookups(pair)) {
      return {.second = apply(
                  pair, M3D_OP_EMBEDDING_ADD_NORM,
                  {pair.second.input(0), pair.second.input(1), pair.first.input(0), pair.first.input(1)})};
    }
    if (takes(pair, M3D_OP_DROPOUT) && !pair.first.input(samples)) {
      std::vector<Value> inputs = inputs_of(pair.first);
      inputs[samples] = pair.second.input(1);
      return {.second = apply(pair, M3D_OP_EMBEDDING_ADD_NORM, inputs)};
    }
    if (!takes(pair, M3D_OP_NORM)) return {};
    std::vector<Value> inputs = inputs_of(pair.first);
    inputs[gain] = pair.second.input(1);
    inputs[bias] = pair.second.input(2);
    const std::vector<Value> results = apply(pair, M3D_OP_EMBEDDING_ADD_NORM, inputs);
    return {{results[0]}, {results[1], results[2]}};
  }

 private:
  static bool adds_lookups(const Pair& pair) {
    return std::string_view(pair.first.op()) == M3D_OP_EMBEDDING &&
           std::string_view(pair.second.op()) == M3D_OP_EMBEDDING_ADD &&
           pair.second.input(other).id() == pair.first.output(0).id() && starts_at_row_0(pair.first) &&
           starts_at_row_0(pair.second);
  }
  /// Whether the first is a sum of embeddings that has no norm yet, and feeds this op.
  static bool takes(const Pair& pair, const char* op) {
    if (pair.feeds(M3D_OP_EMBEDDING_ADD, op)) return starts_at_row_0(pair.first);
    return pair.feeds(M3D_OP_EMBEDDING_ADD_NORM, op) && !pair.first.input(gain);
  }
  static bool starts_at_row_0(const Node& lookup) { return lookup.attributes().integer("first_row") == 0; }
  static std::vector<Value> inputs_of(const Node& sum) {
    std::vector<Value> inputs(ports);
    for (uint32_t port = 0; port < ports; ++port) inputs[port] = sum.input(port);
    return inputs;
  }
};

struct DropoutAdd {
  static void infer(const Node& node, const Signature& out) {
    node.expect(1, sample_indices(node.type(0)));
    node.expect(2, node.type(0));
    out.output(node.type(0), 0);
  }
  static Fused fuse(const Pair& pair) {
    if (!pair.feeds(M3D_OP_DROPOUT, M3D_OP_ADD)) return {};
    return {.second =
                apply(pair, M3D_OP_DROPOUT_ADD, {pair.first.input(0), pair.first.input(1), pair.other()})};
  }
};

struct AddNorm {
  static void infer(const Node& node, const Signature& out) {
    const Type x = node.type(0);
    node.expect(1, Type(x.dtype, {x.width()}));
    node.allow(2, node.type(1));
    node.allow(3, sample_indices(x));
    node.allow(4, x);
    out.output(x);
    out.output(x.with_width(2).widened());
    out.output(x, 0);
  }
  static Fused fuse(const Pair& pair) {
    const bool drops = pair.feeds(M3D_OP_DROPOUT, M3D_OP_NORM) || pair.feeds(M3D_OP_DROPOUT_ADD, M3D_OP_NORM);
    if (!drops && !pair.feeds(M3D_OP_ADD, M3D_OP_NORM)) return {};
    const Node& first = pair.first;
    const std::vector<Value> results = apply(pair, M3D_OP_ADD_NORM,
                                             {first.input(0), pair.second.input(1), pair.second.input(2),
                                              drops ? first.input(1) : Value(), first.input(drops ? 2 : 1)});
    return {{results[2]}, {results[0], results[1]}};
  }
};

struct NormGradDropout {
  static constexpr uint32_t samples_port = 7;

  static void infer(const Node& node, const Signature& out) {
    const Type x = node.type(0);
    node.expect(samples_port, sample_indices(x));
    out.updates(5);
    out.updates(6);
    out.output(x, 0);
    out.output(x);
  }
  static Fused fuse(const Pair& pair) {
    if (!pair.feeds(M3D_OP_NORM_GRAD, M3D_OP_DROPOUT)) return {};
    std::vector<Value> inputs(samples_port + 1, pair.second.input(1));
    for (uint32_t port = 0; port < samples_port; ++port) inputs[port] = pair.first.input(port);
    const std::vector<Value> results = apply(pair, M3D_OP_NORM_GRAD_DROPOUT, inputs);
    return {{results[0]}, {results[1]}};
  }
};

}  // namespace

M3D_OP(M3D_OP_EMBEDDING_ADD, EmbeddingAdd);
M3D_OP(M3D_OP_EMBEDDING_ADD_NORM, EmbeddingAddNorm);
M3D_OP(M3D_OP_DROPOUT_ADD, DropoutAdd);
M3D_OP(M3D_OP_ADD_NORM, AddNorm);
M3D_OP(M3D_OP_NORM_GRAD_DROPOUT, NormGradDropout);
M3D_FUSION(M3D_OP_EMBEDDING_ADD, EmbeddingAdd);
M3D_FUSION(M3D_OP_EMBEDDING_ADD_NORM, EmbeddingAddNorm);
M3D_FUSION(M3D_OP_DROPOUT_ADD, DropoutAdd);
M3D_FUSION(M3D_OP_ADD_NORM, AddNorm);
M3D_FUSION(M3D_OP_NORM_GRAD_DROPOUT, NormGradDropout);

}  // namespace m3d::fusions
