#include "core/distributed/data_parallel.hpp"

#include "core/distributed/transfers.hpp"

namespace m3d::core {
namespace {

/// Consecutive nodes of one section.
struct Run {
  std::vector<Node*> nodes;
  std::vector<m3d_value> weights;    ///< Those that are cut. These lists are in the order of first use.
  std::vector<m3d_value> gradients;  ///< Cut or not.
  std::unordered_map<m3d_value, m3d_value> stand_ins;  ///< The transient whole for each cut buffer.
  const Node* gather = nullptr;
};

bool is_cut(const Buffer& buffer) { return buffer.placement[data_axis] >= 0; }

std::vector<Run> runs_of(const Graph& graph, const std::vector<Node*>& nodes) {
  std::vector<Run> runs;
  for (Node* node : nodes) {
    if (runs.empty() || runs.back().nodes.back()->origin.section != node->origin.section) runs.emplace_back();
    Run& run = runs.back();
    run.nodes.push_back(node);
    for (const m3d_value value : node->inputs) {
      const Buffer* buffer = value != 0 ? graph[value].buffer : nullptr;
      if (buffer == nullptr || (buffer->use != Use::gradient && !is_cut(*buffer))) continue;
      std::vector<m3d_value>& list = buffer->use == Use::gradient ? run.gradients : run.weights;
      if (std::ranges::find(list, value) == list.end()) list.push_back(value);
    }
  }
  return runs;
}

class Sharding {
 public:
  Sharding(Graph& graph, const Pass& pass, const m3d_overlap& overlap, std::set<const Buffer*>& reduced)
      : graph_(graph), overlap_(overlap), runs_(runs_of(graph, pass.nodes)), bucket_(graph, data_group) {
    for (Run& run : runs_) {
      if (!run.weights.empty()) gathering_.push_back(&run);
      for (const m3d_value gradient : run.gradients) {
        if (!reduced.contains(graph[gradient].buffer)) last_writer_[graph[gradient].buffer] = &run;
      }
    }
    for (const auto& entry : last_writer_) reduced.insert(entry.first);
  }

  void rewrite() {
    for (Run& run : runs_) {
      graph_.enter(run.nodes.front()->origin);
      gather_for(run);
      for (Node* node : run.nodes) substitute(run, *node);
      graph_.leave();
      graph_.enter(run.nodes.back()->origin);
      reduce_after(run);
      if (&run == &runs_.back()) await(scatter_);
      graph_.leave();
    }
  }

 private:
  std::vector<int64_t> bounds(m3d_value whole) const {
    return bounds_of(graph_[whole].type, 0, graph_.store().mesh().size[data_axis]);
  }

  static Node* start(Transfers& transfers) {
    Node* node = transfers.finish();
    if (node != nullptr) node->background = true;
    return node;
  }

  /// Its operands live until here.
  void await(const Node* exchange) {
    if (exchange == nullptr) return;
    Node node{.inputs = exchange->inputs, .action = Action::await, .awaited = exchange};
    node.inputs.insert(node.inputs.end(), exchange->outputs.begin(), exchange->outputs.end());
    node.raw.op = "await";
    graph_.add_own(std::move(node));
  }

  void gather_for(const Run& run) {
    if (run.weights.empty()) return;
    for (++used_; started_ < std::min<int64_t>(used_ + overlap_.prefetch, std::ssize(gathering_));
         ++started_) {
      Run& ahead = *gathering_[started_];
      Transfers gather(graph_, data_group);
      for (const m3d_value weight : ahead.weights) {
        ahead.stand_ins[weight] = gather.add(M3D_ALL_GATHER, graph_.part(*graph_[weight].buffer),
                                             graph_[weight].type, bounds(weight));
      }
      ahead.gather = start(gather);
    }
    await(run.gather);
  }

  void substitute(Run& run, Node& node) {
    for (m3d_value& value : node.inputs) {
      if (value == 0 || graph_[value].buffer == nullptr || !is_cut(*graph_[value].buffer)) continue;
      m3d_value& whole = run.stand_ins[value];
      if (whole == 0) whole = graph_.zeros(graph_[value].type);
      value = whole;
    }
    graph_.order().push_back(&node);
  }

  void reduce_after(const Run& run) {
    Transfers scatter(graph_, data_group);
    for (const m3d_value gradient : run.gradients) {
      const Buffer& buffer = *graph_[gradient].buffer;
      if (is_cut(buffer)) {
        scatter.add(M3D_REDUCE_SCATTER_ADD, run.stand_ins.at(gradient), graph_.part(buffer),
                    bounds(gradient));
      } else if (last_writer_[&buffer] == &run) {
        const Buffer& share = graph_.store().gradient_share(*buffer.parameter);
        if (is_cut(share)) bucket_.add(M3D_REDUCE_SCATTER, gradient, graph_.part(share), bounds(gradient));
        if (!is_cut(share)) bucket_.add(M3D_ALL_REDUCE, gradient, gradient);
      }
    }
    if (scatter.bytes() > 0) await(std::exchange(scatter_, start(scatter)));
    if (static_cast<int64_t>(bucket_.bytes()) < overlap_.bucket_bytes && &run != &runs_.back()) return;
    // These are persistent, so nothing waits for them before the step's end.
    if (Node* node = start(bucket_)) node->last_only = true;
  }

  Graph& graph_;
  const m3d_overlap& overlap_;
  std::vector<Run> runs_;
  std::vector<Run*> gathering_;
  int64_t started_ = 0;  ///< How many of those have their gather queued.
  int64_t used_ = 0;
  std::map<const Buffer*, const Run*> last_writer_;
  Transfers bucket_;
  const Node* scatter_ = nullptr;
};

Node copy_node(std::vector<m3d_value> inputs, std::vector<m3d_value> outputs) {
  Node node{.inputs = std::move(inputs), .outputs = std::move(outputs), .action = Action::copy};
  node.may_overwrite.resize(node.outputs.size(), M3D_NO_INPUT);
  node.raw.op = "copy";
  return node;
}

}  // namespace

void shard_pass(Graph& graph, Pass& pass, const m3d_overlap& overlap, std::set<const Buffer*>& reduced) {
  if (graph.store().mesh().size[data_axis] == 1) return;
  Sharding(graph, pass, overlap, reduced).rewrite();
  pass.nodes = graph.take_order();
}

void stage_host_buffers(Graph& graph) {
  for (Node* node : graph.take_order()) {
    const std::vector<m3d_value> homes = node->inputs;
    for (m3d_value& value : node->inputs) {
      if (value != 0 && graph[value].buffer != nullptr && graph[value].buffer->space == M3D_SPACE_HOST)
        value = graph.add_own(copy_node({value}, {graph.add_value({graph[value].type})})).outputs[0];
    }
    graph.order().push_back(node);
    for (const uint32_t port : node->updated) {
      if (node->inputs[port] != homes[port]) graph.add_own(copy_node({node->inputs[port], homes[port]}, {}));
    }
  }
}

}  // namespace m3d::core
