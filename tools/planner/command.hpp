// `m3d plan`.
#pragma once

#include "core/command/invocation.hpp"

namespace m3d::planning {

core::Command plan_command();

}  // namespace m3d::planning
