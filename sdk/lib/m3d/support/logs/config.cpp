// Converts the config's options to JSON.
#include <m3d/support/logs/config.hpp>
#include <m3d/support/text/json.hpp>
#include <m3d/support/text/redaction.hpp>
#include <nlohmann/json.hpp>

namespace m3d::logs {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const m3d_option& option) {
  if (option.form == M3D_BOOLEAN) return option.integer != 0;
  if (option.form == M3D_INTEGER) return option.integer;
  if (option.form == M3D_NUMBER) return option.number;
  if (option.form == M3D_TEXT) return redact_value(option.text);
  Json all = option.form == M3D_LIST ? Json::array() : Json::object();
  for (const m3d_option* child : std::span(option.children, option.child_count))
    (option.form == M3D_LIST ? all.emplace_back() : all[child->key]) = json_of(*child);
  return all;
}

}  // namespace

std::string config_json(const Context& context) {
  Json config = json_of(context.setting("").raw());
  // These say where one rank runs, and are not the run's.
  for (const char* key : {"local_rank", "local_sharers"}) config.at("parallel").erase(key);
  return dump_json(config, 2) + "\n";
}

}  // namespace m3d::logs
