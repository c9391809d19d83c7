#include "core/config/derived.hpp"

#include <algorithm>

#include "core/config/resolver.hpp"

namespace m3d::core {

EffectiveConfig::EffectiveConfig(Setting resolved) : tree_(std::move(resolved)) {
  if (const Setting* schedule = tree_.child("schedule")) schedule_ = *schedule;
}

/// A value that was there keeps its place, and whether it was given.
void EffectiveConfig::show(const char* section, const char* key, const Setting& value) {
  Setting& table = tree_.child(section) != nullptr ? tree_.at(section) : tree_.set(section, {});
  Setting& shown = table.child(key) != nullptr ? table.at(key) : table.set(key, value);
  std::tie(shown.integer, shown.number) = std::pair(value.integer, value.number);
  shown.text = shown.written = value.text;
}

void EffectiveConfig::show(const Derived& derived) {
  const auto integer = [&](const char* section, const char* key, std::optional<int64_t> value) {
    if (value) show(section, key, Setting::of_integer(*value));
  };
  const auto text = [&](const char* section, const char* key, const std::string& value) {
    if (!value.empty()) show(section, key, Setting::of_text(value));
  };
  if (schedule_) tree_.set("schedule", *schedule_);
  if (derived.device) tree_.at("run").set("device", *derived.device);
  text("run", "precision", derived.precision);
  integer("parallel", "local_rank", derived.local_rank);
  integer("parallel", "local_sharers", derived.local_sharers);
  integer("parallel", "data", derived.data_ranks);
  integer("tokenizer", "vocab", derived.tokenizer_vocab);
  text("tokenizer", "fingerprint", derived.tokenizer_fingerprint);
  integer("data", "seq_len", derived.seq_len);
  integer("data", "sample_tokens", derived.sample_tokens);
  text("data", "fingerprint", derived.data_fingerprint);
  integer("train", "micro_batch", derived.micro_batch);
  integer("train", "steps", derived.steps);
  integer("schedule", "warmup_steps", derived.warmup_steps);
  if (derived.lr) show("optimizer", "lr", Setting::of_number(*derived.lr));
  derive_defaults(tree_, tree_);

  Setting* data = tree_.find("data");
  if (!derived.seq_len || data->component == nullptr) return;
  data->incomplete = std::ranges::any_of(data->children, &Setting::incomplete) ||
                     std::ranges::any_of(data->component->options, [&](const OptionSpec& option) {
                       return option.required && data->child(option.name) == nullptr;
                     });
}

}  // namespace m3d::core
