// The JSON files that profilers write.
#pragma once

#include <filesystem>
#include <m3d/profiler.hpp>
#include <m3d/support/io/file.hpp>
#include <m3d/support/text/json.hpp>
#include <nlohmann/json.hpp>

namespace m3d::profile {

using Json = nlohmann::ordered_json;

/// Writes a file in the run's folder, atomically, and returns its path.
inline std::string save(const Profile& profile, const char* name, const std::string& text) {
  const std::filesystem::path path = std::filesystem::path(profile.folder) / name;
  io::write_file(path, text);
  return path;
}

}  // namespace m3d::profile
