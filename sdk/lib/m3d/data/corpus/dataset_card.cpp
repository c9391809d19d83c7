#include <fnmatch.h>
#include <yaml-cpp/yaml.h>

#include <fstream>
#include <m3d/data/corpus/dataset_card.hpp>
#include <m3d/data/documents/names.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/decoder.hpp>

namespace m3d::corpus {
namespace {

struct CardConfig {
  struct Pattern {
    std::string glob;
    std::optional<m3d_split> split;
  };

  std::string name;
  bool is_default = false;
  std::vector<Pattern> patterns;

  bool is_meant_by(const std::string& config) const { return config.empty() ? is_default : name == config; }

  CardEntry entry_for(const std::string& file) const {
    for (const Pattern& pattern : patterns) {
      std::string glob = pattern.glob;
      const size_t deep = glob.find("**");
      if (deep != text::npos && glob.compare(deep, 3, "**/") == 0) glob.erase(deep + 1, 2);
      if (fnmatch(glob.c_str(), file.c_str(), deep == text::npos ? FNM_PATHNAME : 0) == 0)
        return {true, pattern.split};
    }
    return {false};
  }
};

/// `files` is a pattern, a table of `split` and `path`, or a list of either.
void add_patterns(const YAML::Node& files, const std::filesystem::path& folder,
                  std::optional<m3d_split> split, CardConfig& config, int depth = 0) {
  if (depth > 3) return;  // An alias can make a list hold itself.
  if (files.IsSequence()) {
    for (const YAML::Node& each : files) add_patterns(each, folder, split, config, depth + 1);
  } else if (files.IsMap()) {
    add_patterns(files["path"], folder, documents::split_of_word(files["split"].as<std::string>("")), config,
                 depth + 1);
  } else {
    config.patterns.push_back({(folder / files.as<std::string>()).lexically_normal(), split});
  }
}

std::vector<CardConfig> configs_in(const std::filesystem::path& file) {
  const std::string card = text::read_text_file(file);
  std::vector<CardConfig> configs;
  const std::string head = card.substr(0, card.find("\n---"));
  if (head.find("\nconfigs:") == text::npos) return configs;
  try {
    const YAML::Node root = YAML::Load(head);
    for (const YAML::Node& node : root["configs"]) {
      if (!node.IsMap()) continue;  // Old cards list bare names.
      CardConfig& config = configs.emplace_back();
      config.name = node["config_name"].as<std::string>("default");
      config.is_default = config.name == "default" || node["default"].as<bool>(false);
      add_patterns(node["data_files"] ? node["data_files"] : YAML::Node("**"),
                   node["data_dir"].as<std::string>(""), std::nullopt, config);
    }
  } catch (const YAML::Exception& error) {
    throw bad_input(file.native(), ":", std::max(1, error.mark.line + 1),
                    ": the card's configs are broken: ", error.msg);
  }
  return configs;
}

}  // namespace

bool has_card(const std::filesystem::path& folder) {
  std::string line;
  std::ifstream card(folder / "README.md");
  return std::getline(card, line) && (text::trim(line) == "---" || text::trim(line) == "\xEF\xBB\xBF---");
}

std::vector<CardEntry> read_card(const std::filesystem::path& folder, const std::string& config,
                                 const std::vector<std::filesystem::path>& files) {
  constexpr size_t most_listed_bytes = 400;
  const std::filesystem::path card = folder / "README.md";
  std::vector<CardEntry> chosen(files.size());
  std::string names;
  int candidates = 0;
  for (const CardConfig& each : has_card(folder) ? configs_in(card) : std::vector<CardConfig>()) {
    std::vector<CardEntry> entries;
    entries.reserve(files.size());
    for (const std::filesystem::path& file : files) entries.push_back(each.entry_for(file));
    if (std::ranges::none_of(entries, &CardEntry::in_config)) continue;
    if (each.is_meant_by(config)) return entries;
    chosen = std::move(entries);
    if (names.size() < most_listed_bytes) names += concat(candidates > 0 ? ", " : "", each.name);
    ++candidates;
  }
  if (config.empty() && candidates <= 1) return chosen;
  if (!config.empty()) {
    throw bad_input(card.native(), ": the dataset has no config \"", config, "\"",
                    candidates > 0 ? "; it has " : "", names);
  }
  throw bad_input(
      card.native(), ": the dataset has ", candidates,
      " configs and no default; add one to its name, as in NAME:", names.substr(0, names.find(',')),
      ". It has ", names, names.size() < most_listed_bytes ? "" : " and more");
}

std::string unmatched_pattern(const std::filesystem::path& folder, const std::string& config,
                              const std::vector<std::filesystem::path>& files) {
  if (!has_card(folder)) return "";
  const auto has_files = [&](const CardConfig& each) {
    return std::ranges::any_of(
        files, [&](const std::filesystem::path& file) { return each.entry_for(file).in_config; });
  };
  const std::vector<CardConfig> configs = configs_in(folder / "README.md");
  auto meant =
      std::ranges::find_if(configs, [&](const CardConfig& each) { return each.is_meant_by(config); });
  if (meant == configs.end() && config.empty()) meant = std::ranges::find_if(configs, has_files);
  if (meant == configs.end()) return "";
  for (const CardConfig::Pattern& pattern : meant->patterns) {
    if (!has_files({.patterns = {pattern}})) return pattern.glob;
  }
  return "";
}

}  // namespace m3d::corpus
