// `m3d plan`.

#include "tools/m3d/commands.hpp"
#include "tools/planner/output.hpp"

namespace m3d::cli {
namespace {

template <class Report>
void print(const Invocation& invocation, const Report& report) {
  if (invocation.options.at("json").integer != 0) {
    planning::print_as_json(report);
  } else {
    planning::print_text(report);
  }
  std::fflush(stdout);
}

/// A plan uses only one of the two peaks.
void warn_about_unused_peak(const planning::Planner& planner, core::Messages& messages) {
  const bool half = M3D_DTYPE_BITS(planner.setup.plan->store.dtype()) == 16;
  const char* used = half ? "flops" : "fp32_flops";
  const char* unused = half ? "fp32_flops" : "flops";
  if (planner.target.figures.child(unused) == nullptr || planner.target.figures.child(used) != nullptr)
    return;
  messages.note(fmt::format("warning: the figure {} changes nothing, since a plan in {} uses {}", unused,
                            planner.setup.config().at("run.precision").text, used));
}

void show_plan(const Invocation& invocation, const planning::Target& target, int ranks) {
  planning::Planner planner(target, ranks, {}, invocation.messages);
  warn_about_unused_peak(planner, invocation.messages);
  planning::PlanReport report{planner, planning::survey(planner), {}, planner.setup.absences};
  report.ranks = planning::summarize_ranks(planner, report.survey);
  if (target.absence && target.device_was_named)
    report.notes.push_back(fmt::format("run.device is \"{}\", but {}", planner.device(), *target.absence));
  if (const std::string shortage = planner.memory_shortage(); !shortage.empty())
    report.notes.push_back(shortage);
  print(invocation, report);
  if (const std::string idle = planner.setup.idle_ranks(); !idle.empty())
    invocation.messages.note("warning: " + idle);
  for (const std::string& note : report.notes)
    invocation.messages.note("note: a run would stop here: " + note);
}

void show_fit(const Invocation& invocation, const planning::Target& target, int ranks, uint64_t limit) {
  planning::Candidates candidates(target, ranks, invocation.messages);
  warn_about_unused_peak(candidates.base(), invocation.messages);
  const planning::FitReport report{
      candidates.base(), ranks, limit,
      planning::search(candidates, ranks, limit, invocation.options.at("top").integer, invocation.messages)};
  print(invocation, report);
  if (report.result.fitting.empty()) throw core::Error(M3D_BAD_INPUT, planning::explain_misfit(report));
}

}  // namespace

void plan_command(const Invocation& invocation) {
  const core::Setting* fit = invocation.options.child("fit");
  const uint64_t limit = fit != nullptr ? planning::parse_bytes(fit->text, "--fit") : 0;
  std::vector<std::string> hardware;
  for (const core::Setting& word : invocation.options.at("hardware").children) hardware.push_back(word.text);
  const core::Setting written = invocation.written_config();
  invocation.warn_about(core::Config(invocation.installation, written).catalog);
  const core::Setting* asked = invocation.options.child("ranks");
  const int ranks = asked != nullptr ? static_cast<int>(asked->integer) : fewest_ranks(written);
  const planning::Target target(invocation.installation, written, planning::read_figures(hardware), ranks,
                                limit);
  if (fit != nullptr) return show_fit(invocation, target, ranks, limit);
  show_plan(invocation, target, ranks);
}

}  // namespace m3d::cli
