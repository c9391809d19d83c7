// Defaults that a release has changed, and that a run which began before must not feel.
#pragma once

#include <filesystem>

#include "core/config/setting.hpp"

namespace m3d::core {

/// Gives each option that has an `earlier_default`, and that the user has not set, the value that the newest
/// checkpoint in `run` was trained with. A run that now leaves `model.from` out keeps its [source]. Nothing
/// changes if there is no checkpoint.
void keep_earlier_defaults(Setting& config, const std::filesystem::path& run, int rank);

}  // namespace m3d::core
