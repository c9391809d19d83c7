#include "core/plan/adjoiner.hpp"

namespace m3d::core {

bool Adjoiner::admit(const Node& joined, const std::vector<const Node*>& parts) {
  std::vector<m3d_value> placed;
  bool fits = std::ranges::all_of(joined.adjoined, [&](Range ports) { return place(joined, ports, placed); });
  const Component* taker = fits ? choice(joined, false).provider : nullptr;
  fits = taker != nullptr &&
         std::ranges::all_of(parts, [&](const Node* part) { return choice(*part, true).provider == taker; });
  if (fits && users_.empty()) index_chunk();
  for (const m3d_value value : placed) {
    fits = fits && std::ranges::all_of(users_[value], [&](const Node* user) {
             return std::ranges::count(parts, user) > 0 || takes_strides(user);
           });
  }
  if (fits) {
    keep_in_place(placed, parts);
    index(joined);
  } else {
    for (const m3d_value value : placed) graph_.place_in(value, 0, 0);
  }
  return fits;
}

bool Adjoiner::place(const Node& node, Range ports, std::vector<m3d_value>& placed) {
  std::vector<m3d_value> values(ports.count);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = node.operand(ports.first + i);
  if (std::ranges::count(values, 0U) > 0 || graph_[values[0]].type.rank < 2) return false;
  const Value first = graph_[values[0]];
  const uint32_t last = first.type.rank - 1;
  m3d_type type = first.type;
  type.shape[last] = 0;
  for (const m3d_value value : values) type.shape[last] += graph_[value].type.shape[last];
  // An earlier node may have asked for the same.
  const m3d_value whole = first.whole != 0 ? first.whole : graph_.add_value({type});
  int64_t column = first.column;
  for (const m3d_value id : values) {
    const Value& value = graph_[id];
    type.shape[last] = value.type.shape[last];
    if (!same_type(value.type, type) || value.type.count != 0 || value.buffer != nullptr || value.shape_only)
      return false;
    if (first.whole == 0 && value.whole == 0) graph_.place_in(placed.emplace_back(id), whole, column);
    if (value.whole != whole || value.column != column) return false;
    column += type.shape[last];
  }
  return true;
}

void Adjoiner::keep_in_place(const std::vector<m3d_value>& placed, const std::vector<const Node*>& parts) {
  std::vector<m3d_value> results;
  for (const m3d_value value : placed) {
    std::vector<const Node*> readers = users_[value];
    std::erase_if(readers, [&](const Node* user) { return std::ranges::count(parts, user) > 0; });
    if (readers.size() != 1 || readers[0]->outputs.size() != 1) continue;
    const Node& reader = *readers[0];
    const m3d_value result = reader.outputs[0];
    if (reader.may_overwrite[0] >= reader.inputs.size() || reader.inputs[reader.may_overwrite[0]] != value ||
        graph_[result].whole != 0 || !same_type(graph_[result].type, graph_[value].type))
      continue;
    graph_.place_in(results.emplace_back(result), graph_[value].whole, graph_[value].column);
  }
  const auto is_taken = [&](m3d_value result) {
    return std::ranges::all_of(users_[result], [&](const Node* user) { return takes_strides(user); });
  };
  if (std::ranges::all_of(results, is_taken)) return;
  for (const m3d_value result : results) graph_.place_in(result, 0, 0);
}

KernelChoice Adjoiner::choice(const Node& node, bool dense) const {
  return chooser_.choose(node, Launch(graph_, node, dense).call);
}

bool Adjoiner::takes_strides(const Node* node) const {
  if (node == nullptr || node->action != Action::compute) return false;
  const KernelChoice strided = choice(*node, false);
  // A provider may compile a kernel to answer, so the first choice is not asked twice.
  return strided.provider != nullptr &&
         (strided.declined.empty() || strided.provider == choice(*node, true).provider);
}

void Adjoiner::index_chunk() {
  for (const Pass& pass : chunk_) {
    for (const Node* node : pass.nodes) index(*node);
    for (const m3d_value value : pass.incoming) users_[value].push_back(nullptr);
    for (const m3d_value value : pass.outgoing) users_[value].push_back(nullptr);
  }
}

void Adjoiner::index(const Node& node) {
  graph_.for_each_operand(node, [&](m3d_value value) {
    if (graph_[value].buffer == nullptr) users_[value].push_back(&node);
  });
}

}  // namespace m3d::core
