// Checks a config against the checkpoint that it is about to score.
#pragma once

#include <filesystem>
#include <m3d/context.hpp>
#include <m3d/support/weights/checkpoint.hpp>

namespace m3d::eval {

/// Refuses a [model] that makes another function of the weights, unless `--set` asks for that.
void require_same_model(const Option& config, const std::filesystem::path& checkpoint);
/// Throws unless `from` is the model that the checkpoint's run began from.
void require_same_source(const Option& from, const std::filesystem::path& checkpoint);

}  // namespace m3d::eval
