// Each op offers sharding strategies: a placement (Shard(dim), Replicate or Partial) for each operand. Node
// by node, this picks the strategy whose inputs need the least communication, redistributes them to it
// (all-gather, all-reduce, reduce-scatter or a local slice), and adds the op on the local tensors.
#include "core/distributed/placement.hpp"

#include <m3d/ops.h>

#include <m3d/support/text/words.hpp>
#include <numeric>

#include "core/distributed/transfers.hpp"

namespace m3d::core {
namespace {

struct Strategy {
  std::vector<m3d_placement> inputs;
  std::vector<m3d_placement> outputs;
};

/// This rank's part of a global value.
struct LocalTensor {
  m3d_value local;
  m3d_placement placement;
};

class Propagator {
 public:
  Propagator(Graph& graph, Axis axis)
      : graph_(graph), mesh_(graph.store().mesh()), axis_(axis), parts_(mesh_.size[axis]) {}

  void rewrite(Node& node) {
    // Cache a redistributed value for one pass of one block only, or sharding would save no memory.
    if (const std::pair now(node.origin.segment, node.origin.phase == Phase::forward);
        std::exchange(pass_, now) != now)
      redistributed_.clear();
    graph_.enter(node.origin);
    const Strategy strategy = choose(node);
    const std::vector<m3d_value> globals = node.inputs;
    std::vector<m3d_value> locals = globals;
    for (uint32_t port = 0; port < locals.size(); ++port) {
      if (locals[port] != 0) locals[port] = operand(node, port, strategy.inputs[port]);
    }
    emit(node, strategy, locals);
    for (const uint32_t port : node.updated) write_back(globals[port], {locals[port], strategy.inputs[port]});
    graph_.leave();
  }

 private:
  m3d_type local_type(m3d_value global, m3d_placement placement) const {
    m3d_type type = graph_[global].type;
    if (placement >= 0) type.shape[placement] = mesh_.part(axis_, type.shape[placement]).count;
    return type;
  }

  LocalTensor& local_of(m3d_value value) {
    const auto [entry, is_new] = locals_.try_emplace(value, LocalTensor{value, M3D_REPLICATE});
    if (const Buffer* buffer = graph_[value].buffer; is_new && buffer != nullptr) {
      const m3d_placement placement = buffer->placement.at(axis_);
      entry->second = {placement >= 0 ? graph_.add_value({local_type(value, placement), buffer}) : value,
                       placement};
    }
    return entry->second;
  }

  /// True if a replicated value is added to a Partial buffer, which only the first rank may then do.
  bool adds_once(const Node& node, uint32_t port, m3d_placement wanted) {
    const m3d_value value = node.inputs[port];
    return node.updates(port) && wanted == M3D_REPLICATE && graph_[value].buffer != nullptr &&
           local_of(value).placement == M3D_PARTIAL;
  }

  std::vector<Strategy> strategies_of(const Node& node) const {
    struct Found {
      const Node& node;
      std::vector<Strategy> strategies;
    } found{node, {}};
    if (node.action != Action::compute || node.op->table<m3d_op>().split == nullptr) return {};
    const m3d_splits splits{
        sizeof(m3d_splits), &found, parts_,
        [](const m3d_splits* self, const m3d_placement* inputs, const m3d_placement* outputs) noexcept {
          auto& [of, strategies] = *static_cast<Found*>(self->host);
          strategies.push_back({{inputs, inputs + of.inputs.size()}, {outputs, outputs + of.outputs.size()}});
        }};
    node.op->call(&m3d_op::split, graph_.raw(), &node.raw, &splits);
    return found.strategies;
  }

  bool can_shard(const std::vector<m3d_value>& values, const std::vector<m3d_placement>& placements) const {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i] == 0 || placements[i] == M3D_REPLICATE || placements[i] == M3D_PARTIAL) continue;
      const m3d_type& type = graph_[values[i]].type;
      if (static_cast<uint32_t>(placements[i]) >= type.rank || type.shape[placements[i]] < parts_ ||
          (placements[i] == 0 && type.count != 0)) {
        return false;
      }
    }
    return true;
  }

  /// True if the strategy keeps an input's placement, since no op starts sharding by itself. The exception is
  /// sequence parallelism, which reduce-scatters a Partial value along the sequence.
  bool follows_inputs(const Node& node, const Strategy& strategy) {
    for (uint32_t port = 0; port < node.inputs.size(); ++port) {
      const m3d_value value = node.inputs[port];
      if (value == 0 || strategy.inputs[port] == M3D_REPLICATE) continue;
      const m3d_placement now = local_of(value).placement;
      if (now == M3D_PARTIAL && node.updates(port)) continue;
      if (now == strategy.inputs[port]) return true;
      if (now == M3D_PARTIAL && mesh_.sequence && strategy.inputs[port] == 1 && graph_[value].type.rank > 2)
        return true;
    }
    return false;
  }

  /// About the bytes that are communicated, now or later, to redistribute the inputs for a strategy.
  double cost(const Node& node, const Strategy& strategy) {
    double total = 0;
    for (uint32_t port = 0; port < node.inputs.size(); ++port) {
      const m3d_value value = node.inputs[port];
      const m3d_placement to = strategy.inputs[port];
      if (value == 0 || graph_[value].shape_only || redistributed_.contains({value, to}) ||
          adds_once(node, port, to))
        continue;
      const m3d_placement from = local_of(value).placement;
      if (from == to) continue;
      double factor = from == M3D_REPLICATE ? 0.125 : (from == M3D_PARTIAL) == (to == M3D_REPLICATE) ? 2 : 1;
      if (to == M3D_PARTIAL) factor = 3;
      // Weights and their gradients keep their placements, unless no strategy allows that.
      if (graph_[value].buffer != nullptr && from != M3D_REPLICATE) factor *= 1e9;
      total += factor * static_cast<double>(bytes_of(graph_[value].type));
    }
    return total;
  }

  Strategy choose(const Node& node) {
    Strategy best{std::vector(node.inputs.size(), m3d_placement{M3D_REPLICATE}),
                  std::vector(node.outputs.size(), m3d_placement{M3D_REPLICATE})};
    double least = cost(node, best) + 1;  // At equal cost, a sharded strategy wins.
    for (const Strategy& strategy : strategies_of(node)) {
      if (!can_shard(node.inputs, strategy.inputs) || !can_shard(node.outputs, strategy.outputs) ||
          !follows_inputs(node, strategy))
        continue;
      if (const double price = cost(node, strategy); price < least) {
        least = price;
        best = strategy;
      }
    }
    return best;
  }

  m3d_value operand(const Node& node, uint32_t port, m3d_placement wanted) {
    const m3d_value value = node.inputs[port];
    if (graph_[value].shape_only) return graph_.shape(local_type(value, wanted));
    LocalTensor& now = local_of(value);
    if (adds_once(node, port, wanted))
      return mesh_.index(axis_) == 0 ? now.local : graph_.zeros(graph_[value].type);
    if (now.placement == wanted) return now.local;
    m3d_value& redistributed = redistributed_[{value, wanted}];
    if (redistributed == 0) redistributed = redistribute(value, now, wanted);
    // Cache the reduced value: it is no longer Partial from here on.
    if (now.placement == M3D_PARTIAL && graph_[value].buffer == nullptr) now = {redistributed, wanted};
    return redistributed;
  }

  void write_back(m3d_value value, const LocalTensor& changed) {
    std::erase_if(redistributed_, [&](const auto& entry) { return entry.first.first == value; });
    LocalTensor& now = local_of(value);
    if (graph_[value].buffer == nullptr) {
      now = changed;
    } else if (now.placement != changed.placement &&
               (now.placement != M3D_PARTIAL || changed.placement != M3D_REPLICATE)) {
      graph_.add(M3D_OP_ASSIGN, {redistribute(value, changed, now.placement), now.local});
    }
  }

  m3d_value collective(m3d_transfer_kind kind, m3d_value from, const m3d_type& to,
                       std::vector<int64_t> bounds = {}) {
    Transfers transfers(graph_, group_along(axis_));
    const m3d_value result = transfers.add(kind, from, to, std::move(bounds));
    transfers.finish();
    return result;
  }

  m3d_value regroup(m3d_value x, m3d_placement dimension, bool inverse) {
    const int64_t* shape = graph_[x].type.shape;
    if (std::accumulate(shape, shape + dimension, int64_t{1}, std::multiplies()) == 1) return x;
    return graph_.add(M3D_OP_REGROUP, {x},
                      {integer_attribute("dimension", dimension), integer_attribute("parts", parts_),
                       integer_attribute("inverse", inverse ? 1 : 0)});
  }

  m3d_value redistribute(m3d_value global, const LocalTensor& from, m3d_placement to) {
    const m3d_type type = graph_[global].type;
    if (from.placement == M3D_PARTIAL) {
      if (to == M3D_REPLICATE) return collective(M3D_ALL_REDUCE, from.local, type);
      return collective(M3D_REDUCE_SCATTER, regroup(from.local, to, false), local_type(global, to),
                        bounds_of(type, to, parts_));
    }
    if (to == M3D_PARTIAL) {
      if (from.placement == M3D_REPLICATE) return mesh_.index(axis_) == 0 ? from.local : graph_.zeros(type);
      const m3d_value padded = graph_.zeros(type);
      graph_.add(M3D_OP_PASTE, {from.local, padded},
                 {integer_attribute("dimension", from.placement),
                  integer_attribute("first", mesh_.part(axis_, type.shape[from.placement]).first)});
      return padded;
    }
    m3d_value all = from.local;
    if (from.placement != M3D_REPLICATE)
      all = regroup(collective(M3D_ALL_GATHER, all, type, bounds_of(type, from.placement, parts_)),
                    from.placement, true);
    if (to == M3D_REPLICATE) return all;
    const Range mine = mesh_.part(axis_, type.shape[to]);
    return graph_.add(M3D_OP_SLICE, {all},
                      {integer_attribute("dimension", to), integer_attribute("first", mine.first),
                       integer_attribute("length", mine.count)});
  }

  m3d_value stack(m3d_value value) {
    std::vector<int64_t> shape{parts_};
    std::ranges::copy(shape_of(graph_[value].type), std::back_inserter(shape));
    const m3d_type type = make_type(graph_[value].type.dtype, shape);
    return collective(M3D_ALL_GATHER, value, type, bounds_of(type, 0, parts_));
  }

  std::vector<m3d_value> share(const Node& node, const Strategy& strategy,
                               const std::vector<m3d_value>& locals) {
    if (node.op->table<m3d_op>().share == nullptr)
      return graph_.apply(node.raw.op, locals, node.attributes).outputs;
    std::vector<int64_t> first(locals.size());
    for (std::size_t port = 0; port < locals.size(); ++port) {
      if (locals[port] != 0 && strategy.inputs[port] >= 0)
        first[port] = mesh_.part(axis_, graph_[node.inputs[port]].type.shape[strategy.inputs[port]]).first;
    }
    const m3d_share mine{sizeof(m3d_share), this, strategy.inputs.data(), first.data(),
                         [](const m3d_share* self, m3d_value value, m3d_value* all, const m3d_sink* sink) {
                           return guard(sink,
                                        [&] { *all = static_cast<Propagator*>(self->host)->stack(value); });
                         }};
    m3d_node local = node.raw;
    local.inputs = locals.data();
    std::vector<m3d_value> results(node.outputs.size());
    node.op->call(&m3d_op::share, graph_.raw(), &local, &mine, results.data());
    return results;
  }

  void emit(Node& node, const Strategy& strategy, const std::vector<m3d_value>& locals) {
    if (std::ranges::count(strategy.inputs, M3D_REPLICATE) == std::ssize(strategy.inputs)) {
      std::ranges::copy(locals, node.inputs.begin());
      graph_.order().push_back(&node);
      return;
    }
    const std::vector<m3d_value> results = share(node, strategy, locals);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const m3d_type stated = local_type(node.outputs[i], strategy.outputs[i]);
      if (!same_type(graph_[results.at(i)].type, stated)) {
        throw failure("the op {} in {} offered to give a rank {}, but gives it {}", in_quotes(node.raw.op),
                      node.origin.path, describe(stated), describe(graph_[results[i]].type));
      }
      locals_[node.outputs[i]] = {results[i], strategy.outputs[i]};
    }
  }

  Graph& graph_;
  const Mesh& mesh_;
  Axis axis_;
  int64_t parts_;
  std::unordered_map<m3d_value, LocalTensor> locals_;
  std::map<std::pair<m3d_value, m3d_placement>, m3d_value> redistributed_;
  std::pair<int, bool> pass_;  ///< The segment, and whether this is its forward pass.
};

}  // namespace

void propagate_placements(Graph& graph, Axis axis) {
  if (graph.store().mesh().size[axis] == 1) return;
  Propagator propagator(graph, axis);
  for (Node* node : graph.take_order()) propagator.rewrite(*node);
}

}  // namespace m3d::core
