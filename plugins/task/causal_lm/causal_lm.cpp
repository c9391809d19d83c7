// Next-token prediction.
#include <m3d/task.hpp>
#include <m3d/transformer/objective.hpp>

namespace {

struct CausalLm {
  explicit CausalLm(const m3d::Context& context) : check_ids(context) {
    m3d::transformer::check_objective(context, true);
  }

  static void build(const m3d::Graph& graph, const m3d::Layer& model) {
    // A held-out sample may end early. This tells a layer with a loss of its own which tokens are scored.
    if (!graph.training()) graph.publish("scored_targets", graph.at("targets"));
    const m3d::Value hidden = model(graph, graph.at("tokens"));
    const m3d::Value losses = graph.apply(M3D_OP_LINEAR_CROSS_ENTROPY,
                                          {hidden, graph.at(M3D_OUTPUT_EMBEDDING), {}, graph.at("targets")});
    graph.loss("lm", losses, "targets");
  }

  int64_t count(std::string_view counter, const m3d::Sample& sample) const {
    check_ids(sample);
    return sample.targets_in(counter);
  }

  m3d::transformer::IdCheck check_ids;
};

}  // namespace

M3D_TASK("causal_lm", CausalLm);
