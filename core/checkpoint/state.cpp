#include "core/checkpoint/state.hpp"

#include <m3d/support/checkpoint/index.hpp>

#include "core/base/error.hpp"

namespace m3d::core {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossScaleState, value, clean_steps, overflows)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, step, updates, samples, tokens, loss_scale)

namespace {

using Json = nlohmann::json;

Json json_of(const Setting& value) {
  if (value.form == M3D_BOOLEAN) return value.integer != 0;
  if (value.form == M3D_INTEGER) return value.integer;
  if (value.form == M3D_NUMBER) return value.number;
  if (value.form == M3D_TEXT) return value.portable_text();
  Json all = value.form == M3D_LIST ? Json::array() : Json::object();
  for (const Setting& child : value.children)
    (value.form == M3D_LIST ? all.emplace_back() : all[child.key]) = json_of(child);
  return all;
}

Setting setting_of(const Json& json) {
  if (json.is_boolean()) return {.form = M3D_BOOLEAN, .integer = json.get<bool>() ? 1 : 0};
  if (json.is_number_integer()) return Setting::of_integer(json.get<int64_t>());
  if (json.is_number()) return {.form = M3D_NUMBER, .number = json.get<double>()};
  if (!json.is_structured()) return Setting::of_text(json.get<std::string>());
  Setting all{.form = static_cast<m3d_form>(json.is_array() ? M3D_LIST : M3D_TABLE)};
  for (const auto& item : json.items()) all.children.emplace_back(setting_of(item.value())).key = item.key();
  return all;
}

}  // namespace

SavedState SavedState::of(const Json& head, const std::filesystem::path& folder) {
  try {
    return {head.at("position"), head.at("sources"), setting_of(head.at("config")),
            setting_of(head.value("earlier_data", Json::array()))};
  } catch (const Json::exception& error) {
    throw bad_input("{}: {}", (folder / checkpoint::index_name).string(), error.what());
  }
}

Json SavedState::head() const {
  return {{"position", position},
          {"sources", sources},
          {"config", json_of(config)},
          {"earlier_data", json_of(earlier_data)}};
}

}  // namespace m3d::core
