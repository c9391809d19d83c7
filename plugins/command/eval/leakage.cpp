// Detects train-test leakage, from the [data] sections in a checkpoint's index.
#include "leakage.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <m3d/support/logs/config.hpp>
#include <m3d/support/text/json.hpp>

namespace m3d::eval {
namespace {

using Paths = std::vector<std::string>;
using weights::Json;

/// A dataset's table, or one of a blend's sources.
struct Source {
  Source(const Json& table, const Json& blend)
      : path(paths_at(table, "path")),
        valid(paths_at(table, "valid")),
        test(paths_at(table, "test")),
        split{table.value("split", Json()), blend.value("split", Json())},
        split_by(table.value("split_by", blend.value("split_by", Json("tokens")))),
        // Release 1.0, whose datasets lack this key, trained on held-out files that lay inside `path`.
        leaves_out_held_files(table.contains("max_unknown")),
        maybe_moved(std::ranges::any_of(path, [](const std::string& each) {
          std::error_code absent;
          return !std::filesystem::exists(each, absent);
        })) {}

  static Paths paths_at(const Json& table, const char* key) {
    Paths paths;
    const Json value = table.value(key, Json::array());
    for (const Json& each : value.is_array() ? value : Json::array({value})) {
      if (!each.is_string()) continue;
      std::error_code absent;
      const std::filesystem::path real = std::filesystem::canonical(each.get<std::string>(), absent);
      paths.push_back(absent ? each.get<std::string>() : real.native());
    }
    return paths;
  }

  Paths path;
  Paths valid;
  Paths test;
  std::array<Json, 2> split;  ///< Its own weights, and its blend's. Either may be the ones that count.
  Json split_by;
  bool leaves_out_held_files;
  bool maybe_moved;
};

/// `outermost` is the `[data]` from which a source inherits, or an empty table for `[data]` itself.
void add_sources(const Json& data, const Json& outermost, std::vector<Source>& sources) {
  if (!data.is_object()) return;
  const Json listed = data.value("sources", Json());
  if (!listed.is_array()) sources.emplace_back(data, outermost);
  for (const Json& inner : listed) add_sources(inner, outermost.empty() ? data : outermost, sources);
}

bool is_glob(const std::string& path) { return path.find_first_of("*?[") != std::string::npos; }

/// Finds the few sources that may share files with a path, so that a large blend is not compared in pairs.
class SourcesByPath {
 public:
  explicit SourcesByPath(const std::vector<Source>& sources) {
    for (std::size_t i = 0; i < sources.size(); ++i) {
      for (const std::string& path : sources[i].path) by_stem_.emplace(stem_of(path), i);
    }
  }

  std::set<std::size_t> near(const Paths& paths) const {
    std::set<std::size_t> found;
    for (const std::string& path : paths) {
      const std::string stem = stem_of(path);
      for (auto below = by_stem_.lower_bound(stem); below != by_stem_.end() && below->first.starts_with(stem);
           ++below)
        found.insert(below->second);
      for (std::size_t length = 0; length < stem.size(); ++length) {
        for (auto [above, end] = by_stem_.equal_range(stem.substr(0, length)); above != end; ++above)
          found.insert(above->second);
      }
    }
    return found;
  }

 private:
  /// What all its files start with. A glob may match from any folder.
  static std::string stem_of(const std::string& path) { return is_glob(path) ? "" : path + "/"; }

  std::multimap<std::string, std::size_t> by_stem_;
};

/// Whether a file is one of `paths`, lies below one, or matches one as a glob.
bool within(const std::string& file, const Paths& paths) {
  return std::ranges::any_of(paths, [&](const std::string& path) {
    return file == path || (file.starts_with(path) && file[path.size()] == '/') ||
           (is_glob(path) && fnmatch(("*" + path).c_str(), file.c_str(), FNM_LEADING_DIR) == 0);
  });
}

std::string had(const char* key, const Json& value) {
  return concat("the run had data.", key, " = ", dump_json(value));
}

/// For a split that has files of its own.
void compare_files(const Source& trained, const Paths& scored, std::set<std::string>& leaks) {
  for (const std::string& file : scored) {
    if (trained.leaves_out_held_files && (within(file, trained.valid) || within(file, trained.test)))
      continue;
    if (within(file, trained.path)) leaks.insert(concat("the run's data.path held ", file));
  }
}

/// For a split that is a share of `path`.
void compare_shares(const Source& trained, const Source& scored, std::set<std::string>& leaks) {
  const auto any_within = [](const Paths& some, const Paths& others) {
    return std::ranges::any_of(some, [&](const std::string& path) { return within(path, others); });
  };
  if (!trained.maybe_moved) {
    if (!any_within(scored.path, trained.path) && !any_within(trained.path, scored.path)) return;
    if (trained.path != scored.path) leaks.insert(had("path", trained.path));
  }
  for (std::size_t i = 0; i < trained.split.size(); ++i) {
    if (!trained.split.at(i).is_null() && trained.split.at(i) != scored.split.at(i))
      leaks.insert(had("split", trained.split.at(i)));
  }
  if (trained.split_by != scored.split_by) leaks.insert(had("split_by", trained.split_by));
  // If a held-out split has files of its own, its share of `path` is trained on. With the default weights,
  // giving `valid` does that to the test share too.
  if (!trained.valid.empty() && trained.test.empty() && trained.split[0] == Json::array({969, 30, 1}))
    leaks.insert(had("valid", trained.valid));
  if (!trained.valid.empty() && scored.valid.empty()) leaks.insert(had("valid", trained.valid));
  if (!trained.test.empty() && scored.test.empty()) leaks.insert(had("test", trained.test));
}

/// As a checkpoint has it, unless release 1.0 wrote that.
Json without_secrets(Json json) {
  if (json.is_string()) return redact_value(json.get<std::string>());
  if (!json.is_structured()) return json;
  for (Json& each : json) each = without_secrets(std::move(each));
  return json;
}

/// Each `[data]` that a run has had.
Json history_of(const Json& index) {
  Json history = index.value("earlier_data", Json::array());
  history.push_back(index.value(Json::json_pointer("/config/data"), Json()));
  return without_secrets(std::move(history));
}

/// A table's values by their JSON pointers, with paths in full.
Json comparable(Json data) {
  data.erase("fingerprint");
  data = data.flatten();
  for (Json& value : data) {
    std::error_code absent;
    const auto real = std::filesystem::canonical(value.is_string() ? value.get<std::string>() : "", absent);
    if (!absent) value = real.native();
  }
  return data;
}

}  // namespace

bool files_have_changed(const Option& config, const std::string& split, std::string_view fingerprint,
                        const Json& index) {
  const Json settings = logs::json_of<Json>(config, true);
  for (const char* key : {"/eval/stride", "/run/seed"}) {
    if (index.at("config").value(Json::json_pointer(key), Json()) !=
        settings.value(Json::json_pointer(key), Json()))
      return false;
  }
  if (settings.at("data").contains(split)) return false;
  const Json now = comparable(settings.at("data"));
  return std::ranges::any_of(history_of(index), [&](const Json& before) {
    if (!before.is_object() || before.value("fingerprint", "") == fingerprint) return false;
    // Each key that decided the fingerprint must be as it was, so that only the files, or their reading,
    // differ.
    for (const char* key : {"valid", "test"}) {
      if (before.contains(key) != settings.at("data").contains(key)) return false;
    }
    Json both = comparable(before);
    both.update(now);
    Json reversed = now;
    reversed.update(comparable(before));
    return both == reversed;
  });
}

std::set<std::string> find_leaks(const Option& data, const std::string& split, const Json& index) {
  std::vector<Source> scored;
  add_sources(logs::json_of<Json>(data, true), Json::object(), scored);
  std::set<std::string> leaks;
  for (const Json& each : history_of(index)) {
    std::vector<Source> trained;
    add_sources(each, Json::object(), trained);
    const SourcesByPath by_path(trained);
    for (std::size_t i = 0; i < scored.size(); ++i) {
      const Paths& own = split == "test" ? scored[i].test : scored[i].valid;
      std::set<std::size_t> near = by_path.near(own.empty() ? scored[i].path : own);
      if (i < trained.size()) near.insert(i);
      for (const std::size_t j : near) {
        if (!own.empty()) compare_files(trained[j], own, leaks);
        // A source that is no longer at its path is known by its place in the blend.
        if (own.empty() && (!trained[j].maybe_moved || i == j)) compare_shares(trained[j], scored[i], leaks);
      }
    }
  }
  return leaks;
}

}  // namespace m3d::eval
