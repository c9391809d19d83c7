/// @file
/// The checks that a task suits the model and the data.
#pragma once

#include <m3d/task.hpp>

namespace m3d::transformer {

/// Refuses a model whose attention is not as the task needs it, and samples of another form. Either
/// would train without complaint, on a loss that means nothing.
inline void check_objective(const Context& task, bool needs_causal) {
  const std::string name = task["type"].text();
  if (const Option causal = task["causal"]; causal && causal.boolean() != needs_causal) {
    throw task["type"].error(
        "\"", name, "\" does not suit the model \"", task.setting("model.type").text(), "\", ",
        needs_causal
            ? "which would see the tokens that it is to predict; use \"masked_lm\", or model.type = \"gpt\""
            : "which cannot see past a masked token; use \"causal_lm\", or model.type = \"bert\"");
  }
  if (const Option form = task.setting("data.samples");
      form.given() && form.text() != task["samples"].text()) {
    throw form.error("is \"", form.text(), "\", but the task \"", name, "\" needs \"", task["samples"].text(),
                     "\"");
  }
}

/// Refuses samples with ids that the model lacks. Kernels skip those, so the loss would leave them out.
class IdCheck {
 public:
  /// Reads the model's `vocab`.
  explicit IdCheck(const Context& task)
      : vocab_(task["vocab"].integer_or(INT32_MAX)), dataset_(task.setting("data.type")) {}

  /// Throws bad input. Call it from the task's `count`, which sees every sample.
  void operator()(const Sample& sample) const {
    for (const auto& [field, least] : {std::pair{"tokens", 0}, std::pair{"targets", -1}}) {
      for (const int32_t id : sample[field]) {
        if (id >= least && id < vocab_) continue;
        throw dataset_.error("\"", dataset_.text(), "\" gave the id ", id, " in a sample's ", field,
                             ", but model.vocab is ", vocab_);
      }
    }
  }

 private:
  int64_t vocab_;
  Option dataset_;
};

}  // namespace m3d::transformer
