/// @file
/// Hiding the secrets of URLs.
#pragma once

#include <m3d/redaction.h>

#include <m3d/context.hpp>
#include <string>

namespace m3d {

/// A text of the config as it may be stored or passed on: "https://***@host/file?***". See m3d_redaction.
inline std::string redacted(const Context& context, const std::string& text) {
  std::string result;
  const m3d_sink collect{&result,
                         [](void* into, const char* all) { *static_cast<std::string*>(into) = all; }};
  call(context.service<m3d_redaction>(M3D_REDACTION).redact, text.c_str(), &collect);
  return result;
}

}  // namespace m3d
