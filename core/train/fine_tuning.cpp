#include "core/train/fine_tuning.hpp"

#include <algorithm>

namespace m3d::core {
namespace {

/// Of the default rate, for an optimizer that provides none for fine-tuning. Adapters start from nothing, and
/// so take all of it.
constexpr double fine_tuning_share = 0.1;
/// The warm-up takes one step in so many, but no more than the moments of an optimizer need to settle.
constexpr int64_t steps_per_warmup_step = 10;
constexpr int64_t longest_warmup = 100;

}  // namespace

// A config that worked with the usual rate may have a `min_lr` above these.

std::optional<FineTuning> FineTuning::choose(const Options& options, const Parameters& parameters) {
  const auto& [choice, lr, fine_tuning_lr, adapter_lr] = options.optimizer;
  if (options.model.from == nullptr || !lr || lr.given()) return {};
  const bool adapts = std::ranges::any_of(parameters.all(), &Parameter::adapter);
  const Field<double>& provided = adapts ? adapter_lr : fine_tuning_lr;
  const double rate = provided ? provided.value : lr.value * (adapts ? 1 : fine_tuning_share);
  return FineTuning{std::max(rate, options.schedule.min_lr),
                    adapts ? "for fine-tuning adapters" : "for fine-tuning all weights"};
}

std::optional<FineTuning> FineTuning::resume(const Options& options, const Setting& saved) {
  const Setting* rate = saved.find("optimizer.lr");
  // A run may leave `model.from` out once it has a checkpoint.
  const bool started_trained =
      saved.find("model.from") != nullptr || saved.find("measured.fine_tuning") != nullptr;
  if (rate == nullptr || options.optimizer.lr.given() || !started_trained) return {};
  const Setting* warmup = saved.find("schedule.warmup_steps");
  return FineTuning{std::max(rate->number, options.schedule.min_lr), "as in the checkpoint",
                    warmup != nullptr ? warmup->integer : 0};
}

std::optional<int64_t> FineTuning::warmup_steps(const Options& options, int64_t steps) const {
  const auto& schedule = options.schedule;
  if (!schedule.warmup_steps || schedule.warmup_steps.given() || schedule.warmup_tokens.given()) return {};
  if (schedule.decay_steps.given()) steps = std::min(steps, schedule.decay_steps.value);
  const int64_t share = (steps + steps_per_warmup_step - 1) / steps_per_warmup_step;
  return saved_warmup.value_or(std::max(schedule.warmup_steps.value, std::min(share, longest_warmup)));
}

}  // namespace m3d::core
