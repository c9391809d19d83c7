#include "tests/parallel/job.hpp"

#include <cmath>

#include "core/config/config.hpp"
#include "core/config/toml.hpp"
#include "core/train/ranks.hpp"

namespace m3d::test {

std::vector<Keys> model_factor(const std::string& name) {
  static const core::Setting file = core::parse_toml_file(source_dir() / "tests/models/cases.toml");
  std::vector<Keys> levels;
  for (const core::Setting& level : file.at("factors").at(name).children) {
    levels.emplace_back();
    for (const core::Setting& assignment : level.children) levels.back().push_back(assignment.text);
  }
  return levels;
}

double distance(const Curve& a, const Curve& b) {
  double worst = a.size() == b.size() && !a.empty() ? 0 : HUGE_VAL;
  for (std::size_t step = 0; step < std::min(a.size(), b.size()); ++step) {
    for (const char* name : {"loss", "grad_norm", "valid_loss"}) {
      const double difference = std::abs(a[step].at(name) - b[step].at(name));
      worst = std::isnan(difference) ? HUGE_VAL : std::max(worst, difference);
    }
  }
  return worst;
}

void Job::start(int ranks, const Keys& keys, const std::function<void(const core::Rank&)>& body) const {
  core::Setting written =
      core::parse_toml(R"(
    run = { dir = "run", precision = "fp64", threads = 1, timeout = 120, loggers = [] }
    data = { type = "listed", seq_len = 10 }
    train = { steps = 5, batch = 7, micro_batch = 1, clip_norm = 0.05 }
    optimizer = { lr = 0.01 }
    eval = { every = 1, batches = 1 }
    checkpoint = { every = 0 }
    [model]
    layers = 6
    hidden = 8
    heads = 4
    head_size = 6
    ffn_hidden = 22
    vocab = 11
    init_std = 0.3
    hidden_dropout = 0.15
    attention_dropout = 0.25)",
                       {.source = "train.toml", .folder = folder.path(), .supplied = true});
  const std::string tests = build_dir() / "tests";
  core::apply_override(written, "plugins.paths=['" + tests + "/models/plugins', '" + tests + "/parallel']");
  const bool has_data =
      std::ranges::any_of(keys, [](const std::string& key) { return key.starts_with("data.tokens"); });
  for (const std::string& key : has_data ? keys : model_factor("model").front() + keys)
    core::apply_override(written, key);
  core::Messages muted(nullptr);
  core::run_ranks(core::find_installation(build_dir()), written, {"threads", 0, ranks}, muted, body);
}

Curve Job::train(int ranks, const Keys& keys,
                 const std::function<void(const core::Rank&)>& afterwards) const {
  std::vector<Curve> curves(ranks);
  start(ranks, keys, [&](const core::Rank& rank) {
    rank.trainer.begin(INT64_MAX);
    for (int step = 0; step < 5; ++step) {
      rank.trainer.step();
      auto& metrics = curves[rank.setup.mesh.rank].emplace_back();
      for (const m3d_attribute& metric : rank.trainer.metrics())
        metrics[metric.name] =
            metric.form == M3D_NUMBER ? metric.number : static_cast<double>(metric.integer);
      metrics.erase("seconds");
      if (metrics.contains("skipped")) metrics["grad_norm"] = -1;
    }
    if (afterwards) afterwards(rank);
  });
  for (const Curve& curve : curves) EXPECT_EQ(curve, curves.front());
  return curves.front();
}

void Job::expect_same_run(int ranks, const Keys& layout, const Keys& model) const {
  EXPECT_LT(distance(train(ranks, model + layout), train(1, model)), 1e-9)
      << testing::PrintToString(model + layout);
}

}  // namespace m3d::test
