#include "core/config/config.hpp"

#include <algorithm>
#include <m3d/support/text/words.hpp>
#include <sstream>

#include "core/config/resolver.hpp"
#include "core/config/toml.hpp"
#include "train.schema.toml.hpp"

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

/// A length on the command line takes the place of the file's, whatever its unit.
void keep_one_length(Setting& train) {
  const auto is_length = [](const Setting& key, bool command_line) {
    return (key.key == "steps" || key.key == "tokens" || key.key == "epochs") &&
           key.place.command_line == command_line;
  };
  if (std::ranges::any_of(train.children, [&](const Setting& key) { return is_length(key, true); }))
    std::erase_if(train.children, [&](const Setting& key) { return is_length(key, false); });
}

Setting resolved(Resolver resolver, const Installation& installation, Setting written, bool partial) {
  if (partial) resolver.allow_missing();
  if (Setting* train = written.find("train")) keep_one_length(*train);
  Setting root = resolver.resolve(written, installation.schema);
  if (root.find("run.dir") == nullptr)
    root.at("run").set("dir", Setting::of_text("runs" / std::filesystem::path(root.place.source).stem()));
  return root;
}

}  // namespace

Config::Config(const Installation& installation, const Setting& written, bool partial)
    : catalog(search_path(installation, written, findings)),
      root(resolved({catalog, findings}, installation, written, partial)),
      options(root, written) {}

Installation find_installation(const std::filesystem::path& prefix) {
  Installation installation{parse_options(parse_toml(train_schema_toml, {"train.schema.toml"})), {}};
  const char* variable = std::getenv("M3D_PLUGIN_PATH");
  std::istringstream folders(variable != nullptr ? variable : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    // An empty entry does not stand for the working directory, as it would in PATH.
    if (!folder.empty()) installation.plugin_folders.push_back(folder);
  }
  // Others' plugins go before m3d's, so that one keeps its name if a later release has that too.
  if (std::error_code absent; is_directory(prefix / M3D_SITE_DIR, absent))
    installation.plugin_folders.push_back(prefix / M3D_SITE_DIR);
  installation.plugin_folders.push_back(prefix / M3D_PLUGIN_DIR);
  return installation;
}

const char* version() {
  static const std::string text = fmt::format("m3d {} (plugin ABI {})", M3D_VERSION, M3D_ABI_VERSION);
  return text.c_str();
}

}  // namespace m3d::core
