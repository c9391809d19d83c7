// `m3d check layout`, `m3d check device` and `m3d check plugin`.
#pragma once

#include "core/command/invocation.hpp"

namespace m3d::checks {

core::Command layout_command();
core::Command device_command();
core::Command plugin_command();

}  // namespace m3d::checks
