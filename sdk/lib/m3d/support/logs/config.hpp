// The run's config, as loggers keep it.
#pragma once

#include <m3d/context.hpp>
#include <string>

namespace m3d::logs {

/// The whole resolved config as indented JSON. People pass logs on, so a URL loses its user, password
/// and query, which may hold a signature.
std::string config_json(const Context& context);

}  // namespace m3d::logs
