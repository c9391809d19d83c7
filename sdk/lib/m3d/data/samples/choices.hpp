// The form of sample "choices": one question, as a sequence for each option. The manual lists its fields.
#pragma once

#include <m3d/context.hpp>

namespace m3d::choices {

inline constexpr std::string_view form = "choices";

/// No option has more targets than this.
inline constexpr int64_t most_targets = 128;

/// True if the model answers by the likelihood of each option, and false if it scores each with a head.
inline bool by_likelihood(const Context& context) {
  const Option causal = context.setting("model.causal");
  return !causal || causal.boolean();
}

}  // namespace m3d::choices
