// A pass is rewritten one segment at a time. Sharded weights (ZeRO-3, FSDP) are all-gathered `prefetch`
// segments ahead of their use. Sharded gradients (ZeRO-2 and 3) are reduce-scattered after each segment.
// Unsharded ones are reduced in buckets, in a step's last micro-batch only.
#include "core/distributed/data_parallel.hpp"

#include "core/distributed/transfers.hpp"

namespace m3d::core {
namespace {

/// Consecutive nodes with one Origin::segment.
struct Segment {
  std::vector<Node*> nodes;
  std::vector<m3d_value> weights;    ///< The sharded ones. These lists are in the order of first use.
  std::vector<m3d_value> gradients;  ///< Sharded or not.
  std::unordered_map<m3d_value, m3d_value> unsharded_of;  ///< The temporary copy of each sharded buffer.
  const Node* gather = nullptr;
};

bool is_sharded(const Buffer& buffer) { return buffer.placement[data_axis] >= 0; }

std::vector<Segment> segments_of(const Graph& graph, const std::vector<Node*>& nodes) {
  std::vector<Segment> segments;
  for (Node* node : nodes) {
    if (segments.empty() || segments.back().nodes.back()->origin.segment != node->origin.segment)
      segments.emplace_back();
    Segment& segment = segments.back();
    segment.nodes.push_back(node);
    for (const m3d_value value : node->inputs) {
      const Buffer* buffer = value != 0 ? graph[value].buffer : nullptr;
      if (buffer == nullptr || (buffer->use != Use::gradient && !is_sharded(*buffer))) continue;
      std::vector<m3d_value>& list = buffer->use == Use::gradient ? segment.gradients : segment.weights;
      if (std::ranges::find(list, value) == list.end()) list.push_back(value);
    }
  }
  return segments;
}

class DataParallelPass {
 public:
  DataParallelPass(Graph& graph, const Pass& pass, const m3d_overlap& overlap,
                   std::set<const Buffer*>& reduced)
      : graph_(graph),
        overlap_(overlap),
        segments_(segments_of(graph, pass.nodes)),
        bucket_(graph, data_group) {
    for (Segment& segment : segments_) {
      if (!segment.weights.empty()) gathering_.push_back(&segment);
      for (const m3d_value gradient : segment.gradients) {
        if (!reduced.contains(graph[gradient].buffer)) last_writer_[graph[gradient].buffer] = &segment;
      }
    }
    for (const auto& entry : last_writer_) reduced.insert(entry.first);
  }

  void rewrite() {
    for (Segment& segment : segments_) {
      graph_.enter(segment.nodes.front()->origin);
      gather_for(segment);
      for (Node* node : segment.nodes) substitute(segment, *node);
      graph_.leave();
      graph_.enter(segment.nodes.back()->origin);
      reduce_after(segment);
      if (&segment == &segments_.back()) await(scatter_);
      graph_.leave();
    }
  }

 private:
  std::vector<int64_t> bounds(m3d_value unsharded) const {
    return bounds_of(graph_[unsharded].type, 0, graph_.store().mesh().size[data_axis]);
  }

  static Node* start(Transfers& transfers) {
    Node* node = transfers.finish();
    if (node != nullptr) node->background = true;
    return node;
  }

  /// Waits for a background collective, and keeps its operands alive until then.
  void await(const Node* exchange) {
    if (exchange == nullptr) return;
    Node node{.inputs = exchange->inputs, .action = Action::await, .awaited = exchange};
    node.inputs.insert(node.inputs.end(), exchange->outputs.begin(), exchange->outputs.end());
    node.raw.op = "await";
    graph_.add_own(std::move(node));
  }

  void gather_for(const Segment& segment) {
    if (segment.weights.empty()) return;
    for (++used_; started_ < std::min<int64_t>(used_ + overlap_.prefetch, std::ssize(gathering_));
         ++started_) {
      Segment& ahead = *gathering_[started_];
      Transfers gather(graph_, data_group);
      for (const m3d_value weight : ahead.weights) {
        ahead.unsharded_of[weight] = gather.add(M3D_ALL_GATHER, graph_.part(*graph_[weight].buffer),
                                                graph_[weight].type, bounds(weight));
      }
      ahead.gather = start(gather);
    }
    await(segment.gather);
  }

  void substitute(Segment& segment, Node& node) {
    for (m3d_value& value : node.inputs) {
      if (value == 0 || graph_[value].buffer == nullptr || !is_sharded(*graph_[value].buffer)) continue;
      m3d_value& unsharded = segment.unsharded_of[value];
      if (unsharded == 0) unsharded = graph_.zeros(graph_[value].type);
      value = unsharded;
    }
    graph_.order().push_back(&node);
  }

  void reduce_after(const Segment& segment) {
    Transfers scatter(graph_, data_group);
    for (const m3d_value gradient : segment.gradients) {
      const Buffer& buffer = *graph_[gradient].buffer;
      if (is_sharded(buffer)) {
        scatter.add(M3D_REDUCE_SCATTER_ADD, segment.unsharded_of.at(gradient), graph_.part(buffer),
                    bounds(gradient));
      } else if (last_writer_[&buffer] == &segment) {
        const Buffer& shard = graph_.store().gradient_shard(*buffer.parameter);
        if (is_sharded(shard))
          bucket_.add(M3D_REDUCE_SCATTER, gradient, graph_.part(shard), bounds(gradient));
        if (!is_sharded(shard)) bucket_.add(M3D_ALL_REDUCE, gradient, gradient);
      }
    }
    if (scatter.bytes() > 0) await(std::exchange(scatter_, start(scatter)));
    if (static_cast<int64_t>(bucket_.bytes()) < overlap_.bucket_bytes && &segment != &segments_.back())
      return;
    // These are persistent, so nothing waits for them before the step's end.
    if (Node* node = start(bucket_)) node->last_only = true;
  }

  Graph& graph_;
  const m3d_overlap& overlap_;
  std::vector<Segment> segments_;
  std::vector<Segment*> gathering_;
  int64_t started_ = 0;  ///< How many of those have their gather queued.
  int64_t used_ = 0;
  std::map<const Buffer*, const Segment*> last_writer_;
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

void add_data_parallel_collectives(Graph& graph, Pass& pass, const m3d_overlap& overlap,
                                   std::set<const Buffer*>& reduced) {
  if (graph.store().mesh().size[data_axis] == 1) return;
  DataParallelPass(graph, pass, overlap, reduced).rewrite();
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
