#include "tests/support/run.hpp"

#include <cstdlib>
#include <cstring>

#include "core/config/config.hpp"
#include "core/config/toml.hpp"
#include "core/execute/initialization.hpp"
#include "core/train/imported_config.hpp"
#include "core/train/trainer.hpp"
#include "tests/support/buffers.hpp"
#include "tests/support/files.hpp"

namespace m3d::test {
namespace {

core::Setting written(const std::string& toml, const std::filesystem::path& folder,
                      const std::vector<std::string>& assignments) {
  setenv("M3D_CACHE", (folder / "cache").c_str(), 1);
  core::Setting config = core::parse_toml(toml, {.source = "train.toml", .folder = folder});
  core::apply_override(config, "run.loggers=[]");
  core::apply_override(config, "checkpoint.every=0");
  core::apply_override(config, "run.dir=" + (folder / "run").string());
  for (const std::string& assignment : assignments) core::apply_override(config, assignment);
  return config;
}

}  // namespace

struct TestRun::State {
  explicit State(const core::Setting& as_written)
      : config(installation, core::with_imported_defaults(installation, as_written, messages)) {
    trainer.begin(INT64_MAX);
  }

  core::Installation installation = core::find_installation(build_dir());
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> log{std::tmpfile(), &std::fclose};
  core::Messages messages{log.get()};
  core::Config config;
  core::Setup setup{config, messages, core::Purpose::train};
  core::World world;
  core::Trainer trainer{setup, world};
};

TestRun::TestRun(const std::string& toml, const std::filesystem::path& folder,
                 const std::vector<std::string>& assignments)
    : state_(std::make_unique<State>(written(toml, folder, assignments))) {}

TestRun::~TestRun() = default;

core::Setup& TestRun::setup() { return state_->setup; }

core::Trainer& TestRun::trainer() { return state_->trainer; }

void TestRun::set_weights(const std::function<double(const std::string&, int64_t)>& formula) {
  for (const core::Parameter& parameter : setup().host.parameters().all()) {
    if (!parameter.trained()) continue;
    core::fill_buffer(trainer().engine().runtime(), setup().host.threads(),
                      setup().plan->store.master(parameter),
                      [&](int64_t first, int64_t count, double* values) {
                        for (int64_t i = 0; i < count; ++i) values[i] = formula(parameter.path, first + i);
                      });
  }
  trainer().engine().refresh_weights();
}

Tensors TestRun::weights() {
  Tensors all;
  for (const core::Parameter& parameter : setup().host.parameters().all()) {
    if (parameter.trained())
      all[parameter.path] = read_buffer(trainer().engine().runtime(), setup().plan->store.master(parameter));
  }
  return all;
}

Tensors TestRun::gradients() {
  const core::Position& at = trainer().position();
  core::Batch batch(setup());
  batch.read({M3D_SPLIT_TRAIN, at.samples, setup().options().train.batch,
              setup().length_at(at.step + 1, at.tokens)});
  core::Engine& engine = trainer().engine();
  engine.accumulate(batch, 1);
  Tensors all;
  for (const core::Buffer& buffer : setup().plan->store.all()) {
    if (buffer.use != core::Use::gradient) continue;
    all[buffer.path] = read_buffer(engine.runtime(), buffer);
    engine.runtime().write(buffer, [](uint64_t /*offset*/, std::span<std::byte> bytes) {
      std::memset(bytes.data(), 0, bytes.size());
    });
  }
  return all;
}

std::map<std::string, double> TestRun::step() {
  trainer().step();
  std::map<std::string, double> metrics;
  for (const m3d_attribute& metric : trainer().metrics()) {
    metrics[metric.name] = metric.form == M3D_NUMBER ? metric.number : static_cast<double>(metric.integer);
  }
  return metrics;
}

std::vector<double> TestRun::steps(int count, const std::string& metric) {
  std::vector<double> values(count);
  for (double& value : values) value = step().at(metric);
  return values;
}

}  // namespace m3d::test
