// Finds each value's last use, then walks the nodes in order, allocating outputs and freeing dead values.
#include "core/plan/arena.hpp"

#include <algorithm>

namespace m3d::core {
namespace {

/// Best-fit allocation of offsets, with neighbouring gaps merged.
class Offsets {
 public:
  uint64_t take(uint64_t bytes) {
    if (bytes == 0) return 0;
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best != gaps_.end()) {
      const auto [offset, length] = *best;
      gaps_.erase(best);
      if (length > bytes) gaps_[offset + bytes] = length - bytes;
      return offset;
    }
    end_ += bytes;
    peak_ = std::max(peak_, end_);
    return end_ - bytes;
  }

  void give_back(uint64_t offset, uint64_t bytes) {
    if (bytes == 0) return;
    if (const auto after = gaps_.extract(offset + bytes)) bytes += after.mapped();
    if (auto before = gaps_.lower_bound(offset);
        before != gaps_.begin() && (--before)->first + before->second == offset) {
      offset = before->first;
      bytes += before->second;
      gaps_.erase(before);
    }
    if (offset + bytes == end_) {
      end_ = offset;
    } else {
      gaps_[offset] = bytes;
    }
  }

  uint64_t peak() const { return peak_; }

 private:
  std::map<uint64_t, uint64_t> gaps_;  ///< Lengths by offset.
  uint64_t end_ = 0;
  uint64_t peak_ = 0;
};

}  // namespace

ArenaLayout lay_out(const Graph& graph, const std::vector<const Node*>& order,
                    const std::vector<uint64_t>& workspace_bytes, std::size_t backward_start,
                    const std::vector<m3d_value>& kept) {
  std::vector<std::size_t> last_use(graph.value_count() + 1);
  for (std::size_t at = 0; at < order.size(); ++at) {
    graph.for_each_operand(*order[at], [&](m3d_value value) { last_use[value] = at; });
  }

  ArenaLayout layout{.values = std::vector<uint64_t>(last_use.size()),
                     .stashed = std::vector<bool>(last_use.size())};
  const auto stash = [&](m3d_value value) {
    if (layout.stashed[value]) return;
    layout.stashed[value] = true;
    layout.values[value] = layout.stash_bytes;
    layout.stash_bytes += aligned(bytes_of(graph[value].type));
  };
  std::ranges::for_each(kept, stash);

  std::vector<uint64_t> held(last_use.size());  // The bytes that each value has yet to give back.
  Offsets offsets;
  for (std::size_t at = 0; at < order.size(); ++at) {
    const Node& node = *order[at];
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const m3d_value output = graph.home(node.outputs[i]);
      if (at < backward_start && last_use[output] >= backward_start) stash(output);
      if (layout.stashed[output] || held[output] != 0) continue;
      const uint64_t bytes = aligned(bytes_of(graph[output].type));
      const m3d_value input =
          node.may_overwrite[i] < node.inputs.size() ? node.inputs[node.may_overwrite[i]] : 0;
      const bool in_place = input != 0 && output == node.outputs[i] && last_use[input] == at &&
                            held[input] == bytes && std::ranges::count(node.inputs, input) == 1;
      layout.values[output] = in_place ? layout.values[input] : offsets.take(bytes);
      if (in_place) held[input] = 0;
      held[output] = bytes;
    }
    layout.workspaces.push_back(offsets.take(aligned(workspace_bytes[at])));
    offsets.give_back(layout.workspaces.back(), aligned(workspace_bytes[at]));
    graph.for_each_operand(node, [&](m3d_value value) {
      if (last_use[value] != at || held[value] == 0) return;
      layout.freed.push_back({at, layout.values[value], held[value]});
      offsets.give_back(layout.values[value], std::exchange(held[value], 0));
    });
  }
  layout.bytes = offsets.peak();
  return layout;
}

}  // namespace m3d::core
