// `m3d plugins`.
#pragma once

#include "core/command/invocation.hpp"

namespace m3d::describe {

core::Command plugins_command();

}  // namespace m3d::describe
