#include "tools/check/curves.hpp"

#include <m3d/logger.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>

#include "core/config/toml.hpp"
#include "core/train/ranks.hpp"

namespace m3d::checks {

Scratch::Scratch() : path_(std::filesystem::temp_directory_path() / "m3d-check-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw core::failure("cannot create {}", path_);
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void Scratch::confine(core::Setting& written) const {
  for (const char* assignment : {"run.loggers=[]", "run.profilers=[]", "checkpoint.every=0", "eval.every=0"})
    core::apply_override(written, assignment);
  written.at("run").set("dir", core::Setting::of_text(path_));
}

void Scratch::provide_corpus() const {
  // Tokenized text is cached, and this text is of no use afterwards.
  setenv("M3D_CACHE", path_.c_str(), 1);
  constexpr std::array words{"the ",    "cat ", "sat ", "on ",  "a ",
                             "mat.\\n", "dog ", "ran ", "and ", "slept.\\n"};
  std::minstd_rand random(1);
  std::ofstream file(path_ + "/corpus.jsonl");
  for (int document = 0; document < 500; ++document) {
    file << R"({"text": ")";
    for (int word = 0; word < 100; ++word) file << words.at(random() % words.size());
    file << "\"}\n";
  }
  std::ofstream vocabulary(path_ + "/vocab.txt");
  vocabulary << "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n.\nthe\ncat\nsat\non\na\nmat\ndog\nran\nand\nslept\n";
  if (!file.flush() || !vocabulary.flush()) throw core::failure("cannot write to {}", path_);
}

double Curve::difference(const Curve& expected, std::size_t step, int metric) const {
  const double wanted = expected.steps.at(step).at(metric);
  return std::abs(steps.at(step).at(metric) - wanted) / std::max(1.0, std::abs(wanted));
}

double Curve::largest_difference(const Curve& expected) const {
  double largest = 0;
  for (std::size_t step = 0; step < expected.steps.size(); ++step) {
    for (const int metric : {0, 1}) {
      const double found = difference(expected, step, metric);
      largest = std::isnan(found) ? INFINITY : std::max(largest, found);
    }
  }
  return largest;
}

Curve train_curve(const core::Installation& installation, const core::Setting& written,
                  const os::Launch& launch, int64_t last_step, core::Messages& messages, bool saves) {
  Curve curve;
  core::run_ranks(installation, written, launch, messages, [&](const core::Rank& rank) {
    const int64_t steps = std::min(last_step, rank.setup.steps());
    rank.trainer.begin(saves ? steps : INT64_MAX);
    for (int64_t step = rank.trainer.position().step + 1; step <= steps; ++step) {
      rank.messages.progress(
          fmt::format("step {} of {} on {}", step, steps, core::describe_layout(rank.setup)));
      rank.trainer.step();
      if (rank.setup.mesh.rank != 0) continue;
      const auto metric = [&](std::string_view name) {
        return std::ranges::find(rank.trainer.metrics(), name, &m3d_attribute::name)->number;
      };
      curve.steps.push_back({metric("loss"), metric("grad_norm")});
      curve.layout = core::describe_layout(rank.setup);
    }
    for (const std::unique_ptr<core::Component>& logger : rank.setup.loggers) logger->call(&m3d_logger::end);
    rank.messages.progress("");
  });
  return curve;
}

}  // namespace m3d::checks
