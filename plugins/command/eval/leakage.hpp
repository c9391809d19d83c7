// Whether a run may have trained on what is about to be scored.
#pragma once

#include <m3d/option.hpp>
#include <m3d/support/weights/checkpoint.hpp>
#include <set>

namespace m3d::eval {

/// Compares the `[data]` to be scored with each that a run has ever had, by its checkpoint's `index`, and
/// gives a phrase for each way in which `split`, "valid" or "test", may have been trained on.
std::set<std::string> find_leaks(const Option& data, const std::string& split, const weights::Json& index);

/// True if `split` comes from files that the run once read under the same keys, and that now give other
/// samples, which have this fingerprint. The splits have then moved.
bool files_have_changed(const Option& config, const std::string& split, std::string_view fingerprint,
                        const weights::Json& index);

}  // namespace m3d::eval
