// The run's config, as loggers keep it.
#pragma once

#include <m3d/context.hpp>
#include <m3d/support/text/redaction.hpp>
#include <string>

namespace m3d::logs {

/// An option as any of nlohmann's types. With `redacted`, URLs lose their secrets.
template <class Json>
Json json_of(const Option& option, bool redacted = false) {
  const m3d_form form = option.raw().form;
  if (form == M3D_BOOLEAN) return option.boolean();
  if (form == M3D_INTEGER) return option.integer();
  if (form == M3D_NUMBER) return option.number();
  if (form == M3D_TEXT) return redacted ? redact_value(option.text()) : option.text();
  Json all = form == M3D_LIST ? Json::array() : Json::object();
  for (const Option& each : option.list())
    (form == M3D_LIST ? all.emplace_back() : all[each.raw().key]) = json_of<Json>(each, redacted);
  return all;
}

/// The whole resolved config as indented JSON. People pass logs on, so a URL loses its user, password
/// and query, which may hold a signature.
std::string config_json(const Context& context);

}  // namespace m3d::logs
