// What a config says that the checkpoint of its run does not.
#pragma once

#include <filesystem>
#include <m3d/context.hpp>

#include "common/weights/checkpoint.hpp"

namespace m3d::eval {

/// An option as a checkpoint's config would hold it, but with its paths as they are.
weights::Json value_of(const Option& option);

/// Refuses a [model] that makes another function of the weights, unless `--set` asks for that.
void review_drift(const Option& config, const std::filesystem::path& checkpoint);
/// Throws unless `from` is the model that the checkpoint's run began from.
void review_source(const Option& from, const std::filesystem::path& checkpoint);

}  // namespace m3d::eval
