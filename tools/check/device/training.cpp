// Short runs on a device, against the CPU and against one rank.

#include <array>
#include <span>

#include "core/base/error.hpp"
#include "tools/check/device/checks.hpp"

namespace m3d::checks {
namespace {

constexpr int64_t compared_steps = 4;

struct SmallModel {
  const char* name;
  const char* toml;
};

/// Between them they have every standard op. Fused attention kernels get GPT's causal mask and BERT's
/// padding, and decline Llama's heads.
constexpr std::array small_models{
    SmallModel{"GPT", "model = { layers = 2, hidden = 64, heads = 2, hidden_dropout = 0.1 }"},
    SmallModel{"Llama with Muon", R"(
      model = { layers = 2, hidden = 48, heads = 4, kv_heads = 2, activation = "swiglu", normalizer = "rmsnorm", position = "rope", bias = false, headscale = true, attention_dropout = 0.1 }
      optimizer.type = "muon")"},
    SmallModel{"BERT", R"(
      model = { type = "bert", layers = 2, hidden = 32, heads = 2, attention_dropout = 0 }
      tokenizer.path = "vocab.txt")"}};

Curve train(const DeviceCheck& check, const SmallModel& model, std::vector<std::string> assignments,
            int ranks = 1) {
  assignments.insert(assignments.begin(),
                     {"data.seq_len=32", "train.batch=4", "optimizer.lr=1e-3", "run.precision=fp32",
                      // fp16 must skip no step, or the curves would differ.
                      "train.loss_scale.initial=1024"});
  core::Messages muted(nullptr);
  return train_curve(check.installation, check.config(model.toml, assignments), {"threads", 0, ranks, 0},
                     compared_steps, muted);
}

Finding compare(const Curve& curve, const Curve& expected, double tolerance) {
  const double difference = curve.largest_difference(expected);
  if (difference > tolerance)
    throw core::failure("differs by {:.1e}, where {:.0e} is allowed", difference, tolerance);
  return {fmt::format("within {:.1e}", difference), {{"difference", difference}}};
}

}  // namespace

std::vector<Check> training_checks(const DeviceCheck& check) {
  const std::array<std::pair<std::string, double>, 3> precisions{
      {{"fp32", 1e-3}, {"bf16", 5e-2}, {"fp16", 1e-2}}};
  std::vector<Check> all;
  for (const SmallModel& model : small_models) {
    const auto expected = std::make_shared<std::optional<Curve>>();
    for (const auto& precision : precisions) {
      all.push_back(
          {fmt::format("{} in {}", model.name, precision.first), [&check, &model, expected, precision] {
             if (!*expected) *expected = train(check, model, {"run.device=cpu", "run.precision=fp64"});
             return compare(train(check, model, {"run.precision=" + precision.first}), **expected,
                            precision.second);
           }});
      if (check.quick && &model != small_models.data()) break;
    }
  }
  return all;
}

std::vector<Check> layout_checks(const DeviceCheck& check) {
  struct Layout {
    const char* name;
    int ranks;
    std::vector<std::string> assignments;
  };
  const std::vector<Layout> layouts{
      {"data 2", 2, {}},
      {"tensor 2", 2, {"parallel.tensor=2"}},
      {"pipeline 2", 2, {"parallel.pipeline=2"}},
      {"2 x 2 x 2 with ZeRO-3",
       8,
       {"parallel.tensor=2", "parallel.sequence=true", "parallel.pipeline=2", "parallel.sharding=zero3"}}};
  const auto alone = std::make_shared<std::optional<Curve>>();
  std::vector<Check> all;
  for (const Layout& layout : std::span(layouts).first(check.quick ? 2 : layouts.size())) {
    all.push_back({layout.name, [&check, alone, layout] {
                     if (!*alone) *alone = train(check, small_models[0], {});
                     return compare(train(check, small_models[0], layout.assignments, layout.ranks), **alone,
                                    1e-3);
                   }});
  }
  return all;
}

}  // namespace m3d::checks
