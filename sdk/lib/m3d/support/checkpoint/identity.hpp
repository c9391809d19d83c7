// Which experiment a run's folder holds: the config file that it belongs to, and the model that it began
// from.
#pragma once

#include <filesystem>
#include <string>

namespace m3d::checkpoint {

/// The config file that a run belongs to, if that is not `file`. Otherwise, or if none is recorded, "".
std::string other_owner(const std::filesystem::path& run, const std::filesystem::path& file);
/// For a run whose `run.dir` is the default. It throws if the run belongs to another config file.
void require_owner(const std::filesystem::path& run, const std::filesystem::path& file);
void record_owner(const std::filesystem::path& run, const std::filesystem::path& file);

/// A fingerprint of a folder's weights, from a sample of their bytes. Empty if it has none.
std::string sample_source(const std::filesystem::path& folder);

enum class Source : uint8_t {
  same,
  rewritten,  ///< The path is the same, and the weights there are not.
  other
};

/// Compares two values of `model.from`. Each is an absolute path, or as it was written if nothing was there.
/// A model may move, but keeps its name. `sample` is of the first, when the run began, or empty.
Source compare_sources(std::string before, std::string now, const std::string& sample);

}  // namespace m3d::checkpoint
