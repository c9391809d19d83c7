#include "core/run/fine_tuning.hpp"

#include <algorithm>

#include "core/base/error.hpp"

namespace m3d::core {
namespace {

/// Of the default rate, for an optimizer that provides none for fine-tuning. Adapters start from nothing, and
/// so take all of it.
constexpr double fine_tuning_share = 0.1;
/// The warm-up takes one step in so many, but no more than the moments of an optimizer need to settle.
constexpr int64_t steps_per_warmup_step = 10;
constexpr int64_t longest_warmup = 100;

bool is_given(const Setting& table, const char* key) {
  return table.find(key) != nullptr && table.at(key).given;
}

/// A config that worked with the usual rate may have a floor above this one.
void set_rate(Setting& config, double rate) {
  const Setting* floor = config.find("schedule.min_lr");
  config.at("optimizer.lr").number = floor != nullptr ? std::max(rate, floor->number) : rate;
}

}  // namespace

void FineTuning::choose_rate(Setting& config, const Parameters& parameters) {
  const Setting* rate = config.find("optimizer.lr");
  if (config.find("model.from") == nullptr || rate == nullptr || rate->given) return;
  const bool adapts = std::ranges::any_of(parameters.all(), &Parameter::adapter);
  const Setting* provided = config.find(adapts ? "optimizer.adapter_lr" : "optimizer.fine_tuning_lr");
  set_rate(config, provided != nullptr ? provided->number : rate->number * (adapts ? 1 : fine_tuning_share));
  reason_ = adapts ? "for fine-tuning adapters" : "for fine-tuning all weights";
}

bool FineTuning::resume(Setting& config, const Setting& saved) {
  const Setting* rate = saved.find("optimizer.lr");
  // A run may leave `model.from` out once it has a checkpoint.
  const bool started_trained =
      saved.find("model.from") != nullptr || saved.find("measured.fine_tuning") != nullptr;
  if (rate == nullptr || is_given(config, "optimizer.lr") || !started_trained) return false;
  set_rate(config, rate->number);
  const Setting* warmup = saved.find("schedule.warmup_steps");
  saved_warmup_ = warmup != nullptr ? warmup->integer : 0;
  reason_ = "as in the checkpoint";
  return true;
}

void FineTuning::set_warmup(Setting& schedule, int64_t steps) const {
  Setting* warmup = schedule.find("warmup_steps");
  if (reason_.empty() || warmup == nullptr || warmup->given || is_given(schedule, "warmup_tokens")) return;
  if (is_given(schedule, "decay_steps")) steps = std::min(steps, schedule.at("decay_steps").integer);
  const int64_t share = (steps + steps_per_warmup_step - 1) / steps_per_warmup_step;
  warmup->integer = saved_warmup_.value_or(std::max(warmup->integer, std::min(share, longest_warmup)));
  warmup->number = static_cast<double>(warmup->integer);
}

std::string FineTuning::describe(const Setting& config) const {
  if (reason_.empty()) return "";
  const Setting* warmup = config.find("schedule.warmup_steps");
  const bool chosen = warmup != nullptr && !warmup->given && warmup->integer > 0;
  return fmt::format("rate: optimizer.lr = {:g}{}, {}; set optimizer.lr to choose your own",
                     config.at("optimizer.lr").number,
                     chosen ? fmt::format(" and schedule.warmup_steps = {}", warmup->integer) : "", reason_);
}

}  // namespace m3d::core
