// Multi-tensor launches, like PyTorch's foreach ops: groups consecutive, independent launches of one kernel.
#include <unordered_map>

#include "core/plan/program.hpp"

namespace m3d::core {
namespace {

/// The memory that the nodes of a series touch.
class Footprint {
 public:
  explicit Footprint(const Graph& graph) : graph_(graph) {}

  /// Adds a node's. False if it cannot run at the same time as those so far.
  bool add(const Node& node) {
    bool independent = true;
    for (uint32_t port = 0; port < node.inputs.size(); ++port) {
      if (node.inputs[port] == 0) continue;
      const Value& value = graph_[graph_.home(node.inputs[port])];
      const bool is_total = value.type.rank == 0 && value.type.dtype == M3D_FP64;
      const Access access = !node.updates(port) ? Access::reads : is_total ? Access::totals : Access::changes;
      const auto [earlier, is_new] = accesses_.try_emplace(value.storage(), access);
      independent = independent && (is_new || (earlier->second == access && access != Access::changes));
    }
    return independent;
  }
  void clear() { accesses_.clear(); }

 private:
  enum class Access : uint8_t { reads, changes, totals };

  const Graph& graph_;
  std::unordered_map<const void*, Access> accesses_;
};

}  // namespace

void find_series(const Graph& graph, std::span<const std::unique_ptr<Launch>> pass) {
  Launch* leader = nullptr;
  Footprint footprint(graph);
  for (const std::unique_ptr<Launch>& launch : pass) {
    const m3d_kernel* kernel = launch->choice.kernel;
    if (kernel == nullptr || kernel->launch_series == nullptr || !launch->node.outputs.empty()) {
      leader = nullptr;
      continue;
    }
    launch->follows = leader != nullptr && leader->choice.kernel == kernel &&
                      leader->series.size() < M3D_LONGEST_SERIES && footprint.add(launch->node);
    if (!launch->follows) {
      leader = launch.get();
      footprint.clear();
      footprint.add(launch->node);
    }
    leader->series.push_back(&launch->call);
  }
}

}  // namespace m3d::core
