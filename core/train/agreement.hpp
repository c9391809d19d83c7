// What a job's ranks settle before any of them allocates.
#pragma once

#include "core/train/setup.hpp"

namespace m3d::core {

/// Makes sure that all ranks run the same and that it fits, settles the micro-batch, and joins the groups.
void agree(Setup& setup, World& world);

}  // namespace m3d::core
