#include "core/checkpoint/state.hpp"

#include <m3d/support/checkpoint/index.hpp>

#include "core/base/error.hpp"
#include "core/config/json.hpp"

namespace m3d::core {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossScaleState, value, clean_steps, overflows)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, step, updates, samples, tokens, loss_scale)

namespace {

Setting setting_of(const nlohmann::json& json) {
  if (json.is_boolean()) return Setting::of_boolean(json.get<bool>());
  if (json.is_number_integer()) return Setting::of_integer(json.get<int64_t>());
  if (json.is_number()) return Setting::of_number(json.get<double>());
  if (!json.is_structured()) return Setting::of_text(json.get<std::string>());
  Setting all{.form = static_cast<m3d_form>(json.is_array() ? M3D_LIST : M3D_TABLE)};
  for (const auto& item : json.items()) all.children.emplace_back(setting_of(item.value())).key = item.key();
  return all;
}

}  // namespace

SavedState SavedState::of(const nlohmann::json& head, const std::filesystem::path& folder) {
  try {
    return {head.at("position"), head.at("sources"), setting_of(head.at("config")),
            setting_of(head.value("earlier_data", nlohmann::json::array()))};
  } catch (const nlohmann::json::exception& error) {
    throw bad_input("{}: {}", (folder / checkpoint::index_name).string(), error.what());
  }
}

nlohmann::json SavedState::head() const {
  return {{"position", position},
          {"sources", sources},
          {"config", json_of<nlohmann::json>(config, true)},
          {"earlier_data", json_of<nlohmann::json>(earlier_data, true)}};
}

}  // namespace m3d::core
