// Whether a run may have trained on what is about to be scored.
#pragma once

#include <filesystem>
#include <m3d/context.hpp>
#include <set>

namespace m3d::eval {

/// Compares the `[data]` to be scored with each that the checkpoint's run has ever had, and gives a phrase
/// for each way in which `split`, "valid" or "test", may have been trained on.
std::set<std::string> find_leaks(const Option& data, const std::string& split,
                                 const std::filesystem::path& checkpoint);

}  // namespace m3d::eval
