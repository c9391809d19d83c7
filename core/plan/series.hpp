// Consecutive launches that their kernel takes at once. See m3d_kernel::launch_series.
#pragma once

#include "core/plan/program.hpp"

namespace m3d::core {

/// Sets Launch::series and Launch::follows, within one pass.
void find_series(const Graph& graph, std::span<const std::unique_ptr<Launch>> pass);

}  // namespace m3d::core
