#include "core/checkpoint/changes.hpp"

#include "core/config/findings.hpp"

namespace m3d::core {
namespace {

struct Change {
  std::string before = "absent";
  std::string after = "absent";
  Place place;
  bool given = false;
};

std::string shown(const Setting& value) {
  return value.form == M3D_TEXT ? '"' + value.portable_text() + '"' : value.str();
}

std::map<std::string, Change> compare(const Setting& saved, const Setting& now) {
  std::map<std::string, Change> changes;
  for (const auto& [path, value] : saved.leaves()) changes[path] = {shown(*value), "absent", now.place};
  for (const auto& [path, value] : now.leaves())
    changes[path] = {changes[path].before, shown(*value), value->place, value->given};
  std::erase_if(changes, [](const auto& entry) {
    return entry.second.before == entry.second.after || entry.first.starts_with("parallel.local_") ||
           entry.first.starts_with("measured.") || entry.first.starts_with("source.");
  });
  return changes;
}

/// The last part of a path as `shown` gives it. A folder that is gone is shown as it was written.
std::string last_name(std::string text) {
  text.erase(text.find_last_not_of("/\"") + 1);
  return text.substr(text.find_last_of("/\"") + 1);
}

/// True if the saved tensors, or the random streams, would mean something else.
bool is_refused(const std::string& path, const Change& change) {
  // Every other precision saves fp32.
  if (path == "run.precision") return change.before == "\"fp64\"" || change.after == "\"fp64\"";
  // The starting weights may move or be left out, but other ones could not take effect.
  if (path == "model.from")
    return change.after != "absent" && last_name(change.before) != last_name(change.after);
  // A key that this release has added. Its default is the old behaviour.
  if (path.starts_with("model.") && change.before == "absent" && !change.given) return false;
  // A table of learned positions has its length in its shape, which loading checks.
  if (path.starts_with("model.")) return path != "model.max_positions" && !path.ends_with("dropout");
  return path == "run.seed" || path == "tokenizer.fingerprint" || path == "task.type" ||
         path == "optimizer.type";
}

}  // namespace

std::string review_changes(const Setting& saved, const Setting& now) {
  const std::map<std::string, Change> changes = compare(saved, now);
  const std::string stopped =
      fmt::format("so the checkpoint in {} cannot be continued", now.at("run.dir").text);
  Findings refused;
  std::string applied;
  bool meant = false;  // Some key says that the data is to be different.
  for (const auto& [path, change] : changes) {
    if (path == "data.fingerprint") continue;
    const std::string line = fmt::format("{} was {} and is now {}", path, change.before, change.after);
    // The default of a key that this release has added is no change of the user's.
    const bool added = change.before == "absent" && !change.given;
    if (!added) applied += "\nchanged: " + line;
    meant = meant || path.starts_with("data.") || path.starts_with("task.");
    if (is_refused(path, change))
      refused.add(change.place, fmt::format("{}, {}; change it back, or change run.dir", line, stopped));
  }
  refused.raise(now.place.source);
  if (meant || !changes.contains("data.fingerprint")) return applied;
  throw bad_input(
      "{} is as it was, but its files have changed, {}; put them back, or give the new data a new path",
      now.at("data").where(), stopped);
}

}  // namespace m3d::core
