// Checks that compare whole runs.

#include <m3d/profiler.h>

#include <cmath>
#include <m3d/support/text/words.hpp>
#include <set>
#include <sstream>

#include "core/train/ranks.hpp"
#include "tools/check/plugin/checks.hpp"

namespace m3d::checks {
namespace {

/// The first number that differs by more than `tolerance`, or "". Both curves start at `first_step`.
std::string divergence(const Curve& curve, const Curve& expected, double tolerance,
                       std::size_t first_step = 1) {
  for (std::size_t step = 0; step < expected.steps.size(); ++step) {
    for (const int metric : {0, 1}) {
      if (curve.difference(expected, step, metric) <= tolerance) continue;
      return fmt::format("the {} of step {} is {}, not {}", metric == 0 ? "loss" : "gradient norm",
                         first_step + step, curve.steps[step].at(metric), expected.steps[step].at(metric));
    }
  }
  return "";
}

/// Trains in a process of its own, where no global of the plugin remembers another run.
Curve train_afresh(const Subject& subject, const core::Setting& written, int64_t until, bool saves) {
  const Outcome outcome = isolated(subject.plugin.timeout, [&] {
    core::Messages muted(nullptr);
    const Curve curve = train_curve(subject.plugin.installation, written, {"threads"}, until, muted, saves);
    std::string numbers;
    for (const auto& [loss, norm] : curve.steps) numbers += fmt::format("{} {} ", loss, norm);
    return Outcome{Verdict::ok, numbers};
  });
  if (outcome.verdict != Verdict::ok) throw core::failure("{}", outcome.text);
  Curve curve;
  std::istringstream numbers(outcome.text);
  for (double loss = 0, norm = 0; numbers >> loss >> norm;) curve.steps.push_back({loss, norm});
  return curve;
}

bool wants_a_step(const Subject& subject) {
  const Stage stage(subject);
  for (int64_t step = 1; step <= run_steps; ++step) {
    const m3d_profile_query query{sizeof(m3d_profile_query), step, 1, run_steps, 0, 1, 0, 1};
    m3d_profile_wants wants = 0;
    stage.setup.profilers.at(0)->call(&m3d_profiler::wants, &query, &wants);
    if (wants != 0) return true;
  }
  return false;
}

}  // namespace

Outcome check_setup(const Subject& subject) {
  require_complete_kernels(subject);
  const Stage stage(subject);
  if (subject.kind() == "dataset") require_data(subject);
  const core::Setup& setup = stage.setup;
  return {Verdict::ok, fmt::format("in a {} of {} parameters, on {} x {} tokens", setup.model->spec().name,
                                   grouped(setup.host.parameters().count()), setup.options().train.batch,
                                   setup.samples->tokens)};
}

Outcome list_ops(const Subject& subject) {
  const Stage stage(subject, {"kernels.fuse=false"});
  core::Plan& plan = *stage.setup.plan;
  std::set<std::string> ops;
  // An op that is expanded has no launch, and one that it expands into has no node.
  const auto graph = plan.model_graph(M3D_MODE_TRAIN, stage.setup.options().data.seq_len.value);
  for (const core::Node* node : graph->order()) ops.insert({node->raw.op, node->origin.forward_op});
  for (const core::Program* program : {plan.train.chunks.at(0).get(), plan.update.get()}) {
    for (const std::unique_ptr<core::Launch>& launch : program->launches()) ops.insert(launch->node.raw.op);
  }
  std::string names;
  for (const std::string& op : ops) names += op + "\n";
  return {Verdict::ok, names};
}

Outcome check_precision(const Subject& subject) {
  const bool precise = subject.has_fp64();
  const std::string best = precise ? "fp64" : "fp32";
  const Curve expected = subject.train({"run.precision=" + best});
  std::vector<std::string> agreements;
  for (const auto& [precision, tolerance] : {std::pair{"fp32", 1e-3}, std::pair{"bf16", 1e-1}}) {
    if (precision == best) continue;
    attempting(fmt::format("training in {}", precision));
    const Curve curve = subject.train({fmt::format("run.precision={}", precision)});
    if (const std::string found = divergence(curve, expected, tolerance); !found.empty())
      return {Verdict::finding, fmt::format("in {} instead of {}, {}", precision, best, found)};
    agreements.push_back(fmt::format("to {:.1e} in {}", curve.largest_difference(expected), precision));
  }
  return {Verdict::ok, fmt::format("{} steps match {} {}", run_steps, best, listed(agreements, "and"))};
}

Outcome check_determinism(const Subject& subject) {
  const Curve first = subject.train({}, 1, Size::threaded);
  for (const int threads : {1, 3}) {
    const std::string run = threads == 1 ? "a second run in one process" : "a run on 3 threads instead of 1";
    attempting("making " + run);
    const Curve again = subject.train({fmt::format("run.threads={}", threads)}, 1, Size::threaded);
    if (const std::string found = divergence(again, first, 0); !found.empty())
      return {Verdict::finding, fmt::format("in {}, {}", run, found)};
  }
  return {Verdict::ok, "the same bits in a second run, and on 3 threads"};
}

Outcome check_layout(const Subject& subject, const Layout& layout) {
  const bool precise = subject.has_fp64();
  const std::string precision = precise ? "fp64" : "fp32";
  Assignments changes{"run.precision=" + precision};
  const Curve one_rank = subject.train(changes);
  changes.insert(changes.end(), layout.assignments.begin(), layout.assignments.end());
  Curve split;
  try {
    split = subject.train(changes, 2);
  } catch (const core::Error& error) {
    if (error.status() == M3D_FAILED) throw;
    return {Verdict::skipped, fmt::format("a run is refused: {}", error.what())};
  }
  if (const std::string found = divergence(split, one_rank, precise ? 1e-9 : 1e-3); !found.empty())
    return {Verdict::finding, fmt::format("in {}, {} as on one rank", precision, found)};
  return {Verdict::ok,
          fmt::format("it matches one rank to {:.1e} in {}", split.largest_difference(one_rank), precision)};
}

Outcome check_resume(const Subject& subject) {
  // Two steps follow, since the optimizer's state shows only in the second.
  constexpr int64_t stop = run_steps - 2;
  const core::Setting written = subject.config();
  Curve unbroken = train_afresh(subject, written, run_steps, false);
  const Curve start = train_afresh(subject, written, stop, true);
  if (!divergence(unbroken, start, 0).empty())
    return {Verdict::skipped, "two runs differ even before one is stopped"};
  const Curve resumed = train_afresh(subject, written, run_steps, false);
  unbroken.steps.erase(unbroken.steps.begin(), unbroken.steps.begin() + stop);
  if (resumed.steps.size() != unbroken.steps.size()) return {Verdict::finding, "the run did not resume"};
  if (const std::string found = divergence(resumed, unbroken, 0, stop + 1); !found.empty()) {
    return {Verdict::finding,
            fmt::format(
                "after a resume from step {}, {} as in an unbroken run; a checkpoint holds only parameters, "
                "the optimizer's `state` and the data's cursor",
                stop, found)};
  }
  return {Verdict::ok, fmt::format("a run that stops after step {} goes on with the same bits", stop)};
}

Outcome check_observer(const Subject& subject) {
  const bool is_profiler = subject.kind() == "profiler";
  if (is_profiler && !wants_a_step(subject))
    return {Verdict::skipped, fmt::format("it wants none of {} steps; choose one with --set", run_steps)};
  const std::string key = key_of(*subject.component);
  for (const int ranks : {1, 2}) {
    // A run survives a profiler's failure, and only warns of it.
    std::string warning;
    core::Messages messages([&](std::string_view note) {
      if (warning.empty() && note.find("profile is incomplete") != std::string_view::npos)
        warning = note.substr(0, note.find('\n'));
    });
    const Curve watched = train_curve(subject.plugin.installation, subject.config(), {"threads", 0, ranks, 0},
                                      run_steps, messages);
    if (!warning.empty()) return {Verdict::finding, warning};
    if (const std::string found = divergence(watched, subject.train({key + "=[]"}, ranks), 0); !found.empty())
      return {Verdict::finding, found + " as without it"};
  }
  return {Verdict::ok, "it watches one rank and two, and changes no bit"};
}

}  // namespace m3d::checks
