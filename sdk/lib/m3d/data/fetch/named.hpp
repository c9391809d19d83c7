// The download plugins, which give meanings to names where a path is expected. See m3d/download.h.
#pragma once

#include <filesystem>
#include <m3d/context.hpp>

namespace m3d::fetch {

/// A download's facts.
struct NamedDownload {
  std::string plugin;
  std::string names;
  std::string example;
  std::string contact;
  std::vector<std::string> domains;

  bool claims(const std::string& name) const;
  /// Loads the plugin, and returns the local copy of what a name that it claims stands for.
  std::filesystem::path fetch(const Context& context, const std::string& name,
                              const std::string& checksum) const;
};

/// Those that are installed.
std::vector<NamedDownload> named_downloads(const Context& context);

}  // namespace m3d::fetch
