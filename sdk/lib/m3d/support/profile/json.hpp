// What profilers write for programs.
#pragma once

#include <filesystem>
#include <m3d/profiler.hpp>
#include <m3d/support/io/file.hpp>
#include <nlohmann/json.hpp>

namespace m3d::profile {

using Json = nlohmann::ordered_json;

/// A plugin's names may hold bytes that are not UTF-8, which JSON cannot. They are replaced.
inline std::string dumped(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

/// Writes a file in the run's folder, whole or not at all, and returns its path.
inline std::string save(const Profile& profile, const char* name, const std::string& text) {
  const std::filesystem::path path = std::filesystem::path(profile.folder) / name;
  io::write_file(path, text);
  return path;
}

}  // namespace m3d::profile
