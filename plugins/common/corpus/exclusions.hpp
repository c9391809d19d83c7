// What may lie among the training files, and is not to be trained on.
#pragma once

#include <m3d/context.hpp>
#include <set>

#include "common/documents/inputs.hpp"

namespace m3d::corpus {

/// Recognises m3d's cache, and the output of this run and of any other.
documents::Unwanted own_output(const Context& context);

/// Removes the files that are one of `held_out`, by any path, or a copy of one. Returns those removed.
std::vector<documents::InputFile> remove_held_out(std::vector<documents::InputFile>& files,
                                                  const std::vector<documents::InputFile>& held_out);

/// For ReadOptions::held_out, which finds the copies that are compressed or in an archive. It is empty if no
/// file is.
std::set<uint64_t> packed_copies(const std::vector<documents::InputFile>& files,
                                 const std::vector<documents::InputFile>& held_out);

}  // namespace m3d::corpus
