// Compares a config's [model] and `model.from` with those that a checkpoint was trained with.
#include "mismatch.hpp"

#include <m3d/support/checkpoint/identity.hpp>
#include <m3d/support/logs/config.hpp>
#include <m3d/support/text/json.hpp>

namespace m3d::eval {
namespace {

using weights::Json;

/// A checkpoint has its paths in full.
bool same(const Json& now, const Json& trained) {
  if (now == trained) return true;
  std::error_code absent;
  return now.is_string() && trained.is_string() &&
         std::filesystem::equivalent(now.get<std::string>(), trained.get<std::string>(), absent);
}

/// A table of learned positions has its length in its shape, which loading checks.
bool changes_no_score(std::string_view key) {
  return key == "from" || key == "init_std" || key == "max_positions" || key.ends_with("dropout");
}

void compare(const Option& table, const Json& trained, const std::string& checkpoint, std::string& problems) {
  for (const Option& option : table.list()) {
    const std::string key = option.raw().key;
    const bool asked = std::string_view(option.raw().place).starts_with("--set");
    if (!trained.contains(key) || changes_no_score(key) || asked) continue;
    if (option.raw().form == M3D_TABLE) {
      compare(option, trained[key], checkpoint, problems);
    } else if (const Json now = logs::json_of<Json>(option);
               !same(now, trained[key]) && (option.given() || key == "type")) {
      const Error error =
          table.error("has ", key, " = ", dump_json(now), ", but ", checkpoint, " was trained with ",
                      trained[key].dump(), "; change it back, or give the one to score with by --set");
      problems += concat(problems.empty() ? "" : "\n", error.what());
    }
  }
}

}  // namespace

void require_same_source(const Option& from, const std::filesystem::path& checkpoint) {
  const Json head = weights::Checkpoint(checkpoint).head();
  const std::string before = head.value(Json::json_pointer("/config/model/from"), "");
  std::error_code absent;
  const std::string now = std::filesystem::canonical(from.text(), absent);
  const checkpoint::Source source =
      checkpoint::compare_sources(before, absent ? from.written() : now,
                                  head.value(Json::json_pointer("/config/measured/source_sample"), ""));
  if (source == checkpoint::Source::same) return;
  const std::string began = before.empty() ? "random weights" : before;
  throw from.error("is \"", from.written(), "\", but the run of ", checkpoint.native(), " began from ",
                   source == checkpoint::Source::rewritten ? "other weights than are there now" : began,
                   "; change it back, or give the model or run to score by --set model.from");
}

void require_same_model(const Option& config, const std::filesystem::path& checkpoint) {
  std::string problems;
  compare(config["model"], weights::Checkpoint(checkpoint).model(), checkpoint.native(), problems);
  if (!problems.empty()) throw bad_input(problems);
}

}  // namespace m3d::eval
