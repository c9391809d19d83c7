// Converts the config's options to JSON.
#include <m3d/support/logs/config.hpp>
#include <m3d/support/text/json.hpp>
#include <nlohmann/json.hpp>

namespace m3d::logs {

std::string config_json(const Context& context) {
  auto config = json_of<nlohmann::ordered_json>(context.setting(""), true);
  // These say where one rank runs, and are not the run's.
  for (const char* key : {"local_rank", "local_sharers"}) config.at("parallel").erase(key);
  return dump_json(config, 2) + "\n";
}

}  // namespace m3d::logs
