#include "core/config/config.hpp"

#include <filesystem>
#include <m3d/support/text/words.hpp>

#include "core/config/resolver.hpp"
#include "core/config/toml.hpp"

namespace m3d::core {
namespace {

/// The other sections cannot be checked until the plugins are found, so this one goes first.
std::vector<std::string> search_path(const Installation& installation, const Setting& written,
                                     Findings& findings) {
  Setting only_plugins;
  if (const Setting* section = written.child("plugins")) only_plugins.set("plugins", *section);
  const Catalog none({});
  Findings reported_later;
  const Setting resolved = Resolver(none, reported_later).resolve(only_plugins, installation.schema);

  std::vector<std::string> folders;
  for (const Setting& folder : resolved.at("plugins.paths").children) {
    std::error_code ignored;
    if (!std::filesystem::is_directory(folder.text, ignored)) {
      findings.add(folder.place,
                   fmt::format("plugins.paths names {}, which is not a folder", in_quotes(folder.text)));
    }
    folders.push_back(folder.text);
  }
  folders.insert(folders.end(), installation.plugin_folders.begin(), installation.plugin_folders.end());
  return folders;
}

}  // namespace

Config::Config(const Installation& installation, const Setting& written, bool partial)
    : catalog(search_path(installation, written, findings)) {
  Resolver resolver(catalog, findings);
  if (partial) resolver.allow_missing();
  root = resolver.resolve(written, installation.schema);
}

Setting read_config(const std::string& file, const std::vector<std::string>& assignments) {
  Setting written = parse_toml_file(file);
  for (const std::string& assignment : assignments) apply_override(written, assignment);
  return written;
}

}  // namespace m3d::core
