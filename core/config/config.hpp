// From a train.toml as written to a resolved config.
#pragma once

#include <filesystem>

#include "core/config/findings.hpp"
#include "core/config/options.hpp"
#include "core/registry/catalog.hpp"

namespace m3d::core {

/// What the program knows before it reads any config.
struct Installation {
  std::vector<OptionSpec> schema;           ///< The sections of train.toml.
  std::vector<std::string> plugin_folders;  ///< Searched after `plugins.paths`.
};

/// The schema of train.toml, and the folders of M3D_PLUGIN_PATH and of the plugins installed under `prefix`.
Installation find_installation(const std::filesystem::path& prefix);

/// "m3d 1.0.0 (plugin ABI 1)".
const char* version();

/// A resolved config, with the plugins that it was checked against. It never changes: what a run works out
/// from it is in Derived. Its errors wait in `findings`, so that the components' own checks can join them.
class Config {
 public:
  /// With `partial`, required keys may be left out.
  Config(const Installation& installation, const Setting& written, bool partial = false);
  /// A few keys as they are, for a command that has no train.toml.
  Config(Catalog plugins, Setting keys)
      : catalog(std::move(plugins)), root(std::move(keys)), options(root, root) {}
  Config(const Config&) = delete;
  Config& operator=(const Config&) = delete;

  const std::string& file() const { return root.place.source; }

  Findings findings;
  const Catalog catalog;
  const Setting root;  ///< As plugins read it.
  const Options options;
};

}  // namespace m3d::core
