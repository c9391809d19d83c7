// When the run saves, and which checkpoints it keeps.
#include <cmath>

#include "draft.hpp"

namespace m3d::convert {
namespace {

/// The most that `train.steps` can be.
constexpr double longest_run = 1e12;
/// More would not be a logarithmic scale, and their list would make train.toml too large.
constexpr int most_powers = 100'000;

/// GPT-NeoX multiplies a running power by the factor, and saves at the whole part of each.
void add_powers(const Draft& draft, std::set<double>& steps) {
  const double factor = draft.number("source.save_factor");
  const double last = draft.number("train.steps", longest_run);
  double power = 1;
  for (int count = 0; power < last + 1; ++count) {
    if (factor <= 1 || count == most_powers) {
      throw bad_input(
          draft.origin("source.save_factor"), ": with checkpoint_scale = log, it must be above 1",
          factor > 1 ? concat(" by enough to reach the last step in ", most_powers, " saves") : "");
    }
    steps.insert(std::floor(power));
    power *= factor;
  }
}

void complete_listed_steps(Draft& draft) {
  std::set<double> steps;
  std::vector<std::string> from{"source.extra_saves"};
  for (const Node& step : draft["source.extra_saves"].children) steps.insert(step.number().value_or(0));
  const bool has_factor = draft.number("source.save_factor") > 0;
  if (has_factor && draft.has("source.log_saves")) {
    add_powers(draft, steps);
    from.insert(from.begin(), {"source.save_factor", "source.log_saves"});
  } else if (has_factor) {
    draft.derive("checkpoint.every", draft["source.save_factor"], {"source.save_factor"});
  }
  if (steps.erase(0) > 0) {
    draft.differs("source.extra_saves", "m3d saves no step 0; run.seed gives the initial weights");
    if (steps.empty() && !draft.has("checkpoint.every"))
      steps.insert(draft.number("train.steps", longest_run));
  }
  if (steps.empty()) return;
  std::vector<Node> listed;
  listed.reserve(steps.size());
  for (const double step : steps) listed.push_back(Node::of_number(step));
  draft.derive("checkpoint.at", Node::of_list(std::move(listed)), from);
  if (!draft.has("checkpoint.every"))
    draft.derive("checkpoint.every", 0, {"checkpoint.at"}, "only at these steps, and the last");
}

/// Megatron-LM can save between its persistent checkpoints, and keeps only the newest of those saves.
void complete_passing_saves(Draft& draft) {
  const std::string key = "source.passing_saves";
  if (draft.number(key) == 0) return;
  const double every = draft.number("checkpoint.every");
  if (every == 0 || std::fmod(every, draft.number(key)) != 0 || draft.has("checkpoint.keep_every")) {
    return draft.differs(key, "m3d has one interval for saving, and a multiple of it for keeping");
  }
  draft.derive("checkpoint.keep_every", draft["checkpoint.every"], {"checkpoint.every"});
  draft.derive("checkpoint.every", draft[key], {key});
}

void complete_retention(Draft& draft) {
  if (draft.has("source.keep_best")) {
    draft.derive("checkpoint.keep", draft["source.keep_best"], {"source.keep_best"});
    const std::string& metric = draft["source.keep_metric"].text;
    const bool grows = metric == "step" || metric == "global_step" || metric == "consumed_samples";
    if (!grows || draft["source.keep_mode"].text != "max") {
      draft.note(Note::changes,
                 concat(draft.origin("source.keep_best"),
                        ": m3d keeps the newest checkpoints, not the best by ", metric),
                 {"source.keep_metric", "source.keep_mode"});
    }
  }
  if (draft.has("checkpoint.keep")) return;
  if (draft.number("checkpoint.keep_every") > 0) {
    draft.derive("checkpoint.keep", 1, {"checkpoint.keep_every"}, "and only the newest besides");
  } else if (draft.has("source.keeps_all") && draft.has("checkpoint.every")) {
    // A source without an interval saves none, and all of m3d's own would fill the disk.
    draft.derive("checkpoint.keep", 1e6, {"source.keeps_all"}, "the source deletes none");
  }
}

}  // namespace

void complete_checkpoints(Draft& draft) {
  complete_listed_steps(draft);
  complete_passing_saves(draft);
  if (draft.has("source.saves_nothing")) draft.derive("checkpoint.every", 0, {"source.saves_nothing"});
  complete_retention(draft);
  if (draft.has("source.load") && !draft["source.load"].same(draft["source.save"])) {
    draft.differs("source.load", "m3d starts from model.from, a Hugging Face model or a run of its own");
  }
  for (const char* key : {"source.save", "source.load"})
    draft.no_effect(key, "m3d has its own checkpoints and logs");
}

}  // namespace m3d::convert
