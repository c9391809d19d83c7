#include "core/distributed/pipeline_stages.hpp"

#include <cmath>
#include <numeric>

namespace m3d::core {
namespace {

/// Writing an element to memory takes about as long as this many FLOPs of a matrix product.
constexpr double flops_per_element = 50;

/// The chunks that have a value.
struct Reach {
  int lowest;
  int highest;
  bool from_forward;
};

}  // namespace

std::vector<double> segment_costs(const Graph& graph) {
  std::vector<double> costs;
  for (const Node* node : graph.order()) {
    costs.resize(std::max<std::size_t>(costs.size(), node->origin.segment + 1));
    double& cost = costs[node->origin.segment] += node->flops + 1;
    for (const m3d_value output : node->outputs)
      cost += flops_per_element * static_cast<double>(elements_of(graph[output].type));
  }
  return costs;
}

std::vector<int> balance(const std::vector<double>& costs, int chunks) {
  std::vector<double> before(costs.size() + 1);
  std::partial_sum(costs.begin(), costs.end(), before.begin() + 1);
  // The sum of a high power of the chunks' costs is ruled by the largest, and also evens out the rest.
  std::vector<double> least(before.size(), HUGE_VAL);
  least[0] = 0;
  std::vector<std::vector<std::size_t>> starts(chunks, std::vector<std::size_t>(before.size()));
  for (std::vector<std::size_t>& start : starts) {
    std::vector<double> next(before.size(), HUGE_VAL);
    for (std::size_t end = 1; end < before.size(); ++end) {
      for (std::size_t first = end; first-- > 0;) {
        const double own = std::pow((before[end] - before[first]) / before.back(), 16);
        if (own > next[end]) break;
        if (before[end] == before[first] || least[first] + own >= next[end]) continue;
        next[end] = least[first] + own;
        start[end] = first;
      }
    }
    least = std::move(next);
  }
  std::vector<int> segment_chunks(costs.size());
  for (std::size_t end = costs.size(); chunks-- > 0; end = starts[chunks][end])
    std::fill(segment_chunks.data() + starts[chunks][end], segment_chunks.data() + end, chunks);
  return segment_chunks;
}

std::vector<Chunk> split_into_chunks(Graph& graph, const std::vector<int>& segment_chunks) {
  std::vector<Chunk> chunks(segment_chunks.back() + 1);
  std::unordered_map<m3d_value, Reach> reaches;
  for (Node* node : graph.take_order()) {
    const int chunk = chunk_of(*node, segment_chunks);
    const bool forward = chunks.size() == 1 || node->origin.phase == Phase::forward;
    chunks[chunk][forward ? 0 : 1].nodes.push_back(node);
    for (const m3d_value output : node->outputs) reaches[output] = {chunk, chunk, forward};
    graph.for_each_operand(*node, [&](m3d_value value) {
      if (!reaches.contains(value)) return;
      Reach& reach = reaches.at(value);
      if (chunk > reach.highest ? !reach.from_forward : chunk < reach.lowest && forward)
        throw failure("{} needs a value that would have to travel against the pipeline", node->origin.path);
      for (; reach.highest < chunk; ++reach.highest) {
        chunks[reach.highest][0].outgoing.push_back(value);
        chunks[reach.highest + 1][0].incoming.push_back(value);
      }
      for (; reach.lowest > chunk; --reach.lowest) {
        chunks[reach.lowest][1].outgoing.push_back(value);
        chunks[reach.lowest - 1][1].incoming.push_back(value);
      }
    });
  }
  return chunks;
}

}  // namespace m3d::core
