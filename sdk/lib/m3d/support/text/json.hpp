// JSON as text. It takes any of nlohmann's types, and leaves including that slow header to the caller.
#pragma once

#include <string>

namespace m3d {

/// One line, unless `indent` is 0 or more. Bytes that are not UTF-8, which JSON cannot hold, are replaced.
template <class Json>
std::string dump_json(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace m3d
