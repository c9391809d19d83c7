#include <m3d/activation.hpp>
#include <m3d/task.hpp>

namespace {

class Head {
 public:
  explicit Head(const m3d::Context& context) : way_(context["way"].text()), tanh_(context, "tanh") {
    const int64_t vocab = context["vocab"].integer();
    if (way_ == "bias") own_ = {context, "bias", M3D_ROLE_BIAS, {vocab}};
    if (way_ == "table") own_ = {context, "table", M3D_ROLE_EMBEDDING, {vocab, context["hidden"].integer()}};
  }

  void build(const m3d::Graph& graph, const m3d::Layer& model) const {
    m3d::Value states = model(graph, graph.at("tokens"));
    if (way_ == "scale") states = states + states;
    if (way_ == "republish")
      graph.publish(M3D_OUTPUT_EMBEDDING, tanh_(graph, graph.at(M3D_OUTPUT_EMBEDDING)));
    const m3d::Value table = way_ == "table" ? own_(graph) : graph.at(M3D_OUTPUT_EMBEDDING);
    const m3d::Value targets = graph.at("targets");
    if (way_ == "unfused" || way_.starts_with("cap")) {
      m3d::Value logits = graph.apply(M3D_OP_LINEAR, {states, table});
      if (way_ != "unfused") logits = tanh_(graph, logits);
      graph.loss("lm", graph.apply(M3D_OP_CROSS_ENTROPY, {logits, targets}), "targets");
      if (way_ != "cap_beside_plain") return;
    }
    const m3d::Value bias = way_ == "bias" ? own_(graph) : m3d::Value();
    graph.loss("fused", graph.apply(M3D_OP_LINEAR_CROSS_ENTROPY, {states, table, bias, targets}), "targets");
    if (way_ == "penalty")
      graph.loss("penalty", tanh_(graph, graph.apply(M3D_OP_LINEAR, {states, table})), "targets", 1e-4);
  }

  static int64_t count(std::string_view counter, const m3d::Sample& sample) {
    return sample.targets_in(counter);
  }

 private:
  std::string way_;
  m3d::Activation tanh_;
  m3d::Parameter own_;
};

}  // namespace

M3D_TASK("head", Head);
M3D_TASK("vouched", Head);
