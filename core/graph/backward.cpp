#include "core/graph/backward.hpp"

#include <m3d/ops.h>

#include <algorithm>
#include <m3d/support/text/words.hpp>

namespace m3d::core {
namespace {

/// The running sums behind m3d_backward.
class Gradients {
 public:
  explicit Gradients(Graph& graph) : graph_(graph) {}
  Gradients(const Gradients&) = delete;
  Gradients& operator=(const Gradients&) = delete;

  const m3d_backward* raw() const { return &raw_; }

  bool wanted(m3d_value value) const { return graph_.has(value) && graph_[value].needs_gradient; }

  void add(m3d_value value, m3d_value gradient) {
    if (!wanted(value) || gradient == 0) return;
    if (!same_type(graph_[value].type, graph_[gradient].type)) {
      throw failure("a value of type {} got a gradient of type {}", describe(graph_[value].type),
                    describe(graph_[gradient].type));
    }
    if (graph_[value].parameter != nullptr) {
      const m3d_value total = accumulator(value);
      graph_.add(M3D_OP_ACCUMULATE, {graph_.as(gradient, graph_[total].type.dtype), total});
      return;
    }
    const m3d_value sum = take(sums_, value);
    sums_[value] = sum != 0 ? graph_.add(M3D_OP_ADD, {gradient, sum}) : gradient;
  }

  m3d_value accumulator(m3d_value value) {
    if (!wanted(value)) return 0;
    if (const Parameter* parameter = graph_[value].parameter)
      return graph_.persistent(graph_.store().gradient(*parameter));
    m3d_value& buffer = accumulators_[value];
    if (buffer == 0)
      buffer = graph_.add(M3D_OP_FULL, {graph_.shape_like(value, wide(graph_[value].type.dtype))});
    return buffer;
  }

  /// Completes an output's gradient, now that all its readers are done. True if it has one.
  bool settle(m3d_value value) {
    if (const m3d_value buffer = take(accumulators_, value))
      add(value, graph_.as(buffer, graph_[value].type.dtype));
    return sums_.contains(value);
  }

 private:
  using Map = std::unordered_map<m3d_value, m3d_value>;

  static m3d_value take(Map& map, m3d_value value) {
    const auto entry = map.extract(value);
    return entry ? entry.mapped() : 0;
  }
  static Gradients& of(const m3d_backward* backward) { return *static_cast<Gradients*>(backward->host); }

  Graph& graph_;
  Map sums_;
  Map accumulators_;
  m3d_backward raw_{
      sizeof(m3d_backward),
      this,
      [](const m3d_backward* self, m3d_value value) -> uint32_t { return of(self).wanted(value) ? 1 : 0; },
      [](const m3d_backward* self, m3d_value value) { return take(of(self).sums_, value); },
      [](const m3d_backward* self, m3d_value value, m3d_value gradient, const m3d_sink* sink) {
        return guard(sink, [&] { of(self).add(value, gradient); });
      },
      [](const m3d_backward* self, m3d_value value, m3d_value* buffer, const m3d_sink* sink) {
        return guard(sink, [&] { *buffer = of(self).accumulator(value); });
      },
      [](const m3d_backward* self, m3d_value value, m3d_value again, const m3d_sink* sink) {
        return guard(sink, [&] { of(self).graph_.replace(value, again); });
      }};
};

/// Activation checkpointing: adds a block's forward nodes again. The gradient's nodes then read the copies,
/// and pruning drops the copies that none of them needs.
void recompute_block(Graph& graph, std::span<Node* const> forward, int block, Recompute recompute) {
  const auto in_block = [&](const Node* node) { return node->origin.block == block; };
  const auto first = std::find_if_not(forward.rbegin(), forward.rend(), in_block).base();
  const std::span<Node* const> nodes(first, forward.end());
  // A block that changes state cannot be run twice, and its nodes may have read the old state.
  if (std::ranges::any_of(nodes, [](const Node* node) { return !node->updated.empty(); })) return;
  for (const Node* node : nodes) {
    if (recompute == Recompute::selective && node->flops > 0) continue;
    graph.enter({node->origin.path, block, Phase::recompute, "", node->origin.segment});
    const Node& again = graph.apply(node->raw.op, node->inputs, node->attributes);
    graph.leave();
    for (std::size_t i = 0; i < node->outputs.size(); ++i) graph.replace(node->outputs[i], again.outputs[i]);
  }
}

}  // namespace

void differentiate(Graph& graph, const std::vector<m3d_value>& seeds, Recompute recompute) {
  const std::vector<Node*> forward = graph.order();
  Gradients gradients(graph);
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    const m3d_value loss = graph.losses().at(i).value;
    graph.enter({.phase = Phase::backward, .segment = graph[loss].segment});
    const m3d_value like = graph.shape_like(loss, graph[loss].type.dtype);
    gradients.add(loss, graph.add(M3D_OP_FULL, {like, seeds[i]}, {number_attribute("value", 1)}));
    graph.leave();
  }

  int block = -1;
  for (std::size_t done = forward.size(); done > 0; --done) {
    const Node& node = *forward[done - 1];
    if (node.origin.block != block && node.origin.block >= 0 && recompute != Recompute::none) {
      recompute_block(graph, {forward.data(), done}, node.origin.block, recompute);
    }
    block = node.origin.block;
    graph.enter({node.origin.path, block, Phase::backward, node.raw.op, node.origin.segment});
    bool reached = false;
    for (const m3d_value output : node.outputs) reached |= gradients.settle(output);
    if (reached && node.op->table<m3d_op>().gradient == nullptr) {
      throw bad_input("{} cannot be trained: its op {} has no gradient", node.origin.path,
                      in_quotes(node.raw.op));
    }
    if (reached) node.op->call(&m3d_op::gradient, graph.raw(), &node.raw, gradients.raw());
    graph.leave();
  }
}

}  // namespace m3d::core
