// Reads and checks the phases' options, and converts between steps and tokens.
#include <m3d/curriculum.h>

#include <cmath>
#include <m3d/transformer/phases.hpp>

namespace m3d::schedule {
namespace {

Milestone milestone_of(const Option& steps, const Option& tokens) {
  if (!tokens) return {static_cast<double>(steps.integer_or(0)), false};
  if (steps.given() && steps.integer() > 0)
    throw tokens.error("cannot be given together with ", steps.path());
  return {tokens.number(), true};
}

/// None if the run has no curriculum, or a faulty one, whose errors the host reports itself.
m3d_instance curriculum_of(const Context& context) {
  try {
    if (const Option choice = context.setting("curriculum"))
      return context.create(M3D_CURRICULUM_KIND, choice);
  } catch (const Error&) {
    return {};
  }
  return {};
}

/// Where the step that reaches `milestone` ends, in the other unit. A curriculum makes steps differ in size.
double in_other_unit(const Context& context, const Milestone& milestone) {
  const int64_t steps = context.setting("train.steps").integer_or(0);
  const int64_t full = context.setting("data.seq_len").integer_or(1);
  const int64_t batch = context.setting("train.batch").integer_or(1);
  const int64_t sample_tokens = context.setting("data.sample_tokens").integer_or(full);

  m3d_progress progress{sizeof(m3d_progress), 1, 0, 0};
  const m3d_instance curriculum = curriculum_of(context);
  for (; curriculum.table != nullptr && progress.step <= steps && !milestone.passed(progress);
       ++progress.step) {
    int64_t length = 0;
    call(static_cast<const m3d_curriculum*>(curriculum.table)->length, curriculum.self, &progress, &length);
    if (length >= full) break;
    progress.tokens += batch * (sample_tokens * length / full);
  }
  // The steps that are left all have the full length.
  const double left = std::max(0.0, milestone.count - milestone.before(progress));
  const auto step_tokens = static_cast<double>(batch * sample_tokens);
  const Milestone other{0, !milestone.in_tokens};
  return other.before(progress) + (milestone.in_tokens ? std::ceil(left / step_tokens) : left * step_tokens);
}

}  // namespace

Warmup::Warmup(const Context& context)
    : end(milestone_of(context["warmup_steps"], context["warmup_tokens"])) {
  const Option steps = context.setting("train.steps");
  if (!steps) return;
  // Only a note, since people try out long recipes in short runs.
  const double length = end.in_tokens ? in_other_unit(context, {steps.number(), false}) : steps.number();
  if (end.count <= length) return;
  const Option stated = context[end.in_tokens ? "warmup_tokens" : "warmup_steps"];
  context.note(concat(stated.path(), " (", stated.integer(), ") is more than the run's ",
                      static_cast<int64_t>(length), ", so the rate never reaches optimizer.lr"));
}

Phases::Phases(const Context& context)
    : warmup(context),
      end(milestone_of(context["decay_steps"], context["decay_tokens"])),
      min_lr(context["min_lr"].number()) {
  if (const Option peak = context.setting("optimizer.lr"); peak && min_lr > peak.number()) {
    throw context["min_lr"].error("(", min_lr, ") must not be above optimizer.lr (", peak.number(), ")");
  }
  const Option stated = context[end.in_tokens ? "decay_tokens" : "decay_steps"];
  if (!stated.given()) {
    if (const Option tokens = context.setting("train.tokens")) end = {tokens.number(), true};
  } else if (end.in_tokens == warmup.end.in_tokens && end.count < warmup.end.count) {
    throw stated.error("(", stated.integer(), ") must not be below the warm-up's ",
                       static_cast<int64_t>(warmup.end.count), "; it counts from the start of the run");
  }
}

Decay::Decay(const Context& context, Shape shape, double fraction)
    : phases_(context), shape_(shape), start_(phases_.warmup.end.count) {
  if (phases_.warmup.end.in_tokens != phases_.end.in_tokens)
    start_ = in_other_unit(context, phases_.warmup.end);
  start_ = std::max(start_, (1 - fraction) * phases_.end.count);
}

double Decay::rate(const m3d_progress& progress, double peak) const {
  if (!phases_.warmup.end.passed(progress)) return peak * phases_.warmup.fraction(progress);
  if (phases_.end.passed(progress)) return phases_.min_lr;
  // Progress is measured before the step, as in PyTorch, so that the last step's rate is not 0.
  const double done = phases_.end.before(progress) - start_;
  if (done <= 0) return peak;
  return phases_.min_lr + (peak - phases_.min_lr) * shape_(done / (phases_.end.count - start_));
}

}  // namespace m3d::schedule
