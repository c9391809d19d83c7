// `m3d plan --graph`: a model's training graph, before and after it is sharded for one rank.

#include <fmt/format.h>

#include <m3d/support/text/words.hpp>

#include "tools/planner/output.hpp"

namespace m3d::planning {
namespace {

using Nodes = std::vector<const core::Node*>;

bool is_in_layer(std::string_view path, const std::string& layer) {
  return layer.empty() || path == layer || path.starts_with(layer + ".");
}

std::string placement_name(m3d_placement placement) {
  if (placement >= 0) return fmt::format("Shard({})", placement);
  return placement == M3D_PARTIAL ? "Partial" : "Replicate";
}

/// The layer's nodes, and the collectives that bring or take their operands.
Nodes select_nodes(const core::Graph& graph, Nodes nodes, const std::string& layer) {
  std::set<m3d_value> operands;
  const auto computes = [](const core::Node* node) { return node->action == core::Action::compute; };
  for (const core::Node* node : nodes) {
    if (computes(node) && is_in_layer(node->origin.path, layer))
      graph.for_each_operand(*node, [&](m3d_value value) { operands.insert(value); });
  }
  std::erase_if(nodes, [&](const core::Node* node) {
    bool related = false;
    if (!computes(node))
      graph.for_each_operand(*node, [&](m3d_value value) { related |= operands.contains(value); });
    return !related && !(computes(node) && is_in_layer(node->origin.path, layer));
  });
  return nodes;
}

/// One line for each node, as `outputs = op(inputs)`. A value shows its shape where it first appears.
class Listing {
 public:
  explicit Listing(const core::Graph& graph) : graph_(graph) {}

  std::string of(const Nodes& nodes) {
    constexpr std::array phases{"forward", "backward", "recompute", "update"};
    std::string text;
    for (const core::Node* node : nodes) {
      const std::string inputs =
          node->action == core::Action::await ? node->awaited->raw.op : names(node->inputs);
      const std::string outputs = names(node->outputs);
      text += fmt::format("  {:9}  {}{}{}({}){}\n", phases.at(static_cast<std::size_t>(node->origin.phase)),
                          outputs, outputs.empty() ? "" : " = ", node->raw.op, inputs, remark(*node));
    }
    return text;
  }

 private:
  static std::string remark(const core::Node& node) {
    if (node.action == core::Action::compute)
      return node.origin.path.empty() ? "" : "  # " + node.origin.path;
    if (node.action != core::Action::exchange) return "";
    return fmt::format("  # over the {} ranks{}", node.group == core::tensor_group ? "tensor" : "data",
                       node.background ? ", in the background" : "");
  }

  std::string names(const std::vector<m3d_value>& values) {
    std::vector<std::string> all;
    for (const m3d_value id : values) {
      if (id == 0) continue;
      const core::Value& value = graph_[id];
      const auto [entry, is_new] = numbers_.try_emplace(id, numbers_.size());
      all.push_back(value.buffer == nullptr                    ? fmt::format("%{}", entry->second)
                    : value.buffer->use == core::Use::gradient ? value.buffer->path + ".grad"
                                                               : value.buffer->path);
      if (is_new) all.back() += fmt::format("[{}]", fmt::join(core::shape_of(value.type), ","));
    }
    return fmt::format("{}", fmt::join(all, ", "));
  }

  const core::Graph& graph_;
  std::map<m3d_value, std::size_t> numbers_;
};

std::string describe_parameters(core::Plan& plan, const std::string& layer) {
  std::string text;
  for (const core::Holding& holding : plan.holdings) {
    if (!is_in_layer(holding.parameter->path, layer)) continue;
    const core::Buffer& weight = plan.store.weight(*holding.parameter);
    text += fmt::format(
        "  {}[{}] is {} on the tensor axis and {} on the data axis, with [{}] here\n", weight.path,
        fmt::join(core::shape_of(weight.type), ","), placement_name(weight.placement[core::tensor_axis]),
        placement_name(weight.placement[core::data_axis]), fmt::join(core::shape_of(weight.part), ","));
  }
  return text;
}

}  // namespace

std::string describe_graph(Planner& planner, int rank, const std::string& layer) {
  core::Setup& setup = planner.setup;
  core::Plan plan(setup.blueprint(rank), setup.plan->micro_batch);
  const std::shared_ptr<core::Graph> global =
      plan.model_graph(M3D_MODE_TRAIN, setup.options().data.seq_len.value);
  const Nodes before = select_nodes(*global, {global->order().begin(), global->order().end()}, layer);
  if (before.empty()) {
    std::set<std::string> paths;
    for (const core::Node* node : global->order()) paths.insert(node->origin.path);
    const std::string near = nearest(layer, {paths.begin(), paths.end()});
    throw core::bad_input(
        "--layer {} matches no layer; {}", in_quotes(layer),
        near.empty() ? "without it, each node shows its layer" : "did you mean " + in_quotes(near) + "?");
  }
  std::string text = fmt::format(
      "Before sharding, the same on every rank:\n{}\nParameters on rank {}:\n{}\nAfter sharding and fusion, "
      "on rank {}:\n",
      Listing(*global).of(before), rank, describe_parameters(plan, layer), rank);
  const core::Graph& local = plan.train.chunks.front()->graph();
  Listing listing(local);
  for (const std::unique_ptr<core::Program>& chunk : plan.train.chunks) {
    Nodes nodes;
    for (const std::unique_ptr<core::Launch>& launch : chunk->launches()) nodes.push_back(&launch->node);
    text += listing.of(select_nodes(local, nodes, layer));
  }
  return text;
}

}  // namespace m3d::planning
