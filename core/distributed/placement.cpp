#include "core/distributed/placement.hpp"

#include <m3d/ops.h>

#include <m3d/support/text/words.hpp>
#include <numeric>

#include "core/distributed/transfers.hpp"

namespace m3d::core {
namespace {

struct Way {
  std::vector<m3d_placement> inputs;
  std::vector<m3d_placement> outputs;
};

/// This rank's tensor for a whole value.
struct Held {
  m3d_value local;
  m3d_placement placement;
};

class Splitter {
 public:
  Splitter(Graph& graph, Axis axis)
      : graph_(graph), mesh_(graph.store().mesh()), axis_(axis), parts_(mesh_.size[axis]) {}

  void rewrite(Node& node) {
    // A gathered value serves one pass of one unit. Keeping it longer would undo what cutting saves.
    if (const std::pair now(node.origin.section, node.origin.phase == Phase::forward);
        std::exchange(run_, now) != now)
      moved_.clear();
    graph_.enter(node.origin);
    const Way way = choose(node);
    const std::vector<m3d_value> wholes = node.inputs;
    std::vector<m3d_value> locals = wholes;
    for (uint32_t port = 0; port < locals.size(); ++port) {
      if (locals[port] != 0) locals[port] = operand(node, port, way.inputs[port]);
    }
    emit(node, way, locals);
    for (const uint32_t port : node.updated) write_back(wholes[port], {locals[port], way.inputs[port]});
    graph_.leave();
  }

 private:
  m3d_type part_type(m3d_value whole, m3d_placement placement) const {
    m3d_type type = graph_[whole].type;
    if (placement >= 0) type.shape[placement] = mesh_.part(axis_, type.shape[placement]).count;
    return type;
  }

  Held& held(m3d_value value) {
    const auto [entry, is_new] = held_.try_emplace(value, Held{value, M3D_WHOLE});
    if (const Buffer* buffer = graph_[value].buffer; is_new && buffer != nullptr) {
      const m3d_placement placement = buffer->placement.at(axis_);
      entry->second = {placement >= 0 ? graph_.add_value({part_type(value, placement), buffer}) : value,
                       placement};
    }
    return entry->second;
  }

  /// All ranks compute what is added to this sum, so only the first may add it.
  bool adds_once(const Node& node, uint32_t port, m3d_placement wanted) {
    const m3d_value value = node.inputs[port];
    return node.updates(port) && wanted == M3D_WHOLE && graph_[value].buffer != nullptr &&
           held(value).placement == M3D_PARTIAL;
  }

  std::vector<Way> offers(const Node& node) const {
    struct Found {
      const Node& node;
      std::vector<Way> ways;
    } found{node, {}};
    if (node.action != Action::compute || node.op->table<m3d_op>().split == nullptr) return {};
    const m3d_splits splits{
        sizeof(m3d_splits), &found, parts_,
        [](const m3d_splits* self, const m3d_placement* inputs, const m3d_placement* outputs) noexcept {
          auto& [of, ways] = *static_cast<Found*>(self->host);
          ways.push_back({{inputs, inputs + of.inputs.size()}, {outputs, outputs + of.outputs.size()}});
        }};
    node.op->call(&m3d_op::split, graph_.raw(), &node.raw, &splits);
    return found.ways;
  }

  bool can_cut(const std::vector<m3d_value>& values, const std::vector<m3d_placement>& placements) const {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i] == 0 || placements[i] == M3D_WHOLE || placements[i] == M3D_PARTIAL) continue;
      const m3d_type& type = graph_[values[i]].type;
      if (static_cast<uint32_t>(placements[i]) >= type.rank || type.shape[placements[i]] < parts_ ||
          (placements[i] == 0 && type.count != 0)) {
        return false;
      }
    }
    return true;
  }

  /// Cuts are followed, never invented. The one exception is sequence parallelism itself.
  bool continues(const Node& node, const Way& way) {
    for (uint32_t port = 0; port < node.inputs.size(); ++port) {
      const m3d_value value = node.inputs[port];
      if (value == 0 || way.inputs[port] == M3D_WHOLE) continue;
      const m3d_placement now = held(value).placement;
      if (now == M3D_PARTIAL && node.updates(port)) continue;
      if (now == way.inputs[port]) return true;
      if (now == M3D_PARTIAL && mesh_.sequence && way.inputs[port] == 1 && graph_[value].type.rank > 2)
        return true;
    }
    return false;
  }

  /// About the bytes that must travel, now or later, to bring the inputs to a way.
  double cost(const Node& node, const Way& way) {
    double total = 0;
    for (uint32_t port = 0; port < node.inputs.size(); ++port) {
      const m3d_value value = node.inputs[port];
      const m3d_placement to = way.inputs[port];
      if (value == 0 || graph_[value].shape_only || moved_.contains({value, to}) || adds_once(node, port, to))
        continue;
      const m3d_placement from = held(value).placement;
      if (from == to) continue;
      double factor = from == M3D_WHOLE ? 0.125 : (from == M3D_PARTIAL) == (to == M3D_WHOLE) ? 2 : 1;
      if (to == M3D_PARTIAL) factor = 3;
      // Weights and their gradients stay where they are, unless no way allows that.
      if (graph_[value].buffer != nullptr && from != M3D_WHOLE) factor *= 1e9;
      total += factor * static_cast<double>(bytes_of(graph_[value].type));
    }
    return total;
  }

  Way choose(const Node& node) {
    Way best{std::vector(node.inputs.size(), m3d_placement{M3D_WHOLE}),
             std::vector(node.outputs.size(), m3d_placement{M3D_WHOLE})};
    double least = cost(node, best) + 1;  // At equal cost, sharing the work wins.
    for (const Way& way : offers(node)) {
      if (!can_cut(node.inputs, way.inputs) || !can_cut(node.outputs, way.outputs) || !continues(node, way))
        continue;
      if (const double price = cost(node, way); price < least) {
        least = price;
        best = way;
      }
    }
    return best;
  }

  m3d_value operand(const Node& node, uint32_t port, m3d_placement wanted) {
    const m3d_value value = node.inputs[port];
    if (graph_[value].shape_only) return graph_.shape(part_type(value, wanted));
    Held& now = held(value);
    if (adds_once(node, port, wanted))
      return mesh_.index(axis_) == 0 ? now.local : graph_.zeros(graph_[value].type);
    if (now.placement == wanted) return now.local;
    m3d_value& moved = moved_[{value, wanted}];
    if (moved == 0) moved = move(value, now, wanted);
    // A sum, once taken, is kept.
    if (now.placement == M3D_PARTIAL && graph_[value].buffer == nullptr) now = {moved, wanted};
    return moved;
  }

  void write_back(m3d_value value, const Held& changed) {
    std::erase_if(moved_, [&](const auto& entry) { return entry.first.first == value; });
    Held& now = held(value);
    if (graph_[value].buffer == nullptr) {
      now = changed;
    } else if (now.placement != changed.placement &&
               (now.placement != M3D_PARTIAL || changed.placement != M3D_WHOLE)) {
      graph_.add(M3D_OP_ASSIGN, {move(value, changed, now.placement), now.local});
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

  m3d_value move(m3d_value whole, const Held& from, m3d_placement to) {
    const m3d_type type = graph_[whole].type;
    if (from.placement == M3D_PARTIAL) {
      if (to == M3D_WHOLE) return collective(M3D_ALL_REDUCE, from.local, type);
      return collective(M3D_REDUCE_SCATTER, regroup(from.local, to, false), part_type(whole, to),
                        bounds_of(type, to, parts_));
    }
    if (to == M3D_PARTIAL) {
      if (from.placement == M3D_WHOLE) return mesh_.index(axis_) == 0 ? from.local : graph_.zeros(type);
      const m3d_value padded = graph_.zeros(type);
      graph_.add(M3D_OP_PASTE, {from.local, padded},
                 {integer_attribute("dimension", from.placement),
                  integer_attribute("first", mesh_.part(axis_, type.shape[from.placement]).first)});
      return padded;
    }
    m3d_value all = from.local;
    if (from.placement != M3D_WHOLE)
      all = regroup(collective(M3D_ALL_GATHER, all, type, bounds_of(type, from.placement, parts_)),
                    from.placement, true);
    if (to == M3D_WHOLE) return all;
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

  std::vector<m3d_value> share(const Node& node, const Way& way, const std::vector<m3d_value>& locals) {
    if (node.op->table<m3d_op>().share == nullptr)
      return graph_.apply(node.raw.op, locals, node.attributes).outputs;
    std::vector<int64_t> first(locals.size());
    for (std::size_t port = 0; port < locals.size(); ++port) {
      if (locals[port] != 0 && way.inputs[port] >= 0)
        first[port] = mesh_.part(axis_, graph_[node.inputs[port]].type.shape[way.inputs[port]]).first;
    }
    const m3d_share mine{sizeof(m3d_share), this, way.inputs.data(), first.data(),
                         [](const m3d_share* self, m3d_value value, m3d_value* all, const m3d_sink* sink) {
                           return guard(sink,
                                        [&] { *all = static_cast<Splitter*>(self->host)->stack(value); });
                         }};
    m3d_node local = node.raw;
    local.inputs = locals.data();
    std::vector<m3d_value> results(node.outputs.size());
    node.op->call(&m3d_op::share, graph_.raw(), &local, &mine, results.data());
    return results;
  }

  void emit(Node& node, const Way& way, const std::vector<m3d_value>& locals) {
    if (std::ranges::count(way.inputs, M3D_WHOLE) == std::ssize(way.inputs)) {
      std::ranges::copy(locals, node.inputs.begin());
      graph_.order().push_back(&node);
      return;
    }
    const std::vector<m3d_value> results = share(node, way, locals);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const m3d_type stated = part_type(node.outputs[i], way.outputs[i]);
      if (!same_type(graph_[results.at(i)].type, stated)) {
        throw failure("the op {} in {} offered to give a rank {}, but gives it {}", in_quotes(node.raw.op),
                      node.origin.path, describe(stated), describe(graph_[results[i]].type));
      }
      held_[node.outputs[i]] = {results[i], way.outputs[i]};
    }
  }

  Graph& graph_;
  const Mesh& mesh_;
  Axis axis_;
  int64_t parts_;
  std::unordered_map<m3d_value, Held> held_;
  std::map<std::pair<m3d_value, m3d_placement>, m3d_value> moved_;
  std::pair<int, bool> run_;
};

}  // namespace

void split_along(Graph& graph, Axis axis) {
  if (graph.store().mesh().size[axis] == 1) return;
  Splitter splitter(graph, axis);
  for (Node* node : graph.take_order()) splitter.rewrite(*node);
}

}  // namespace m3d::core
