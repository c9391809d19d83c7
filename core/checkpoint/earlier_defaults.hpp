// Defaults that a release has changed, and that a run which began before must not feel.
#pragma once

#include <filesystem>

#include "core/config/config.hpp"

namespace m3d::core {

/// The config's tree, in which each option that has an `earlier_default`, and that the user has not set, has
/// the value that the run's newest checkpoint was trained with. A run that now leaves `model.from` out keeps
/// its [source].
Setting with_earlier_defaults(const Config& config, int rank);

}  // namespace m3d::core
