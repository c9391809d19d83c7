// Reads the configs and splits that a Hugging Face dataset card declares, in the YAML at the top of its
// README.md.
#pragma once

#include <m3d/dataset.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace m3d::corpus {

struct CardEntry {
  bool in_config = true;
  std::optional<m3d_split> split;  ///< Absent if the card leaves it to the file's name.
};

bool has_card(const std::filesystem::path& folder);

/// What the card in `folder` says of each of `files`, which are relative to it. With no `config`, it takes
/// the only one that has files, or else the default. A choice that this leaves open is bad input.
std::vector<CardEntry> read_card(const std::filesystem::path& folder, const std::string& config,
                                 const std::vector<std::filesystem::path>& files);

/// A pattern of the config that `read_card` is meant to take which none of `files` matches, or "".
std::string unmatched_pattern(const std::filesystem::path& folder, const std::string& config,
                              const std::vector<std::filesystem::path>& files);

}  // namespace m3d::corpus
