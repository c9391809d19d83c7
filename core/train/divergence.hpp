// Finding where a diverged run's first number that is not finite came from.
#pragma once

#include "core/train/ranks.hpp"

namespace m3d::core {

/// Replays the failed passes with a check after each kernel, and throws an error that names the layer.
/// Every rank must call it.
[[noreturn]] void explain_divergence(const Rank& rank, const Diverged& diverged);

}  // namespace m3d::core
