// Settings as JSON.
#pragma once

#include <nlohmann/json.hpp>

#include "core/config/setting.hpp"

namespace m3d::core {

using Json = nlohmann::ordered_json;

/// With `portable`, text is as Setting::portable_text gives it.
template <class AnyJson = Json>
AnyJson json_of(const Setting& value, bool portable = false) {
  if (value.form == M3D_BOOLEAN) return value.integer != 0;
  if (value.form == M3D_INTEGER) return value.integer;
  if (value.form == M3D_NUMBER) return value.number;
  if (value.form == M3D_TEXT) return portable ? value.portable_text() : value.text;
  AnyJson all = value.form == M3D_LIST ? AnyJson::array() : AnyJson::object();
  for (const Setting& child : value.children)
    (value.form == M3D_LIST ? all.emplace_back() : all[child.key]) = json_of<AnyJson>(child, portable);
  return all;
}

/// With a line break at its end, and on one line if `indent` is -1. Bytes that are not UTF-8, as a path may
/// hold, are replaced.
inline std::string json_text(const Json& value, int indent = 2) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace m3d::core
