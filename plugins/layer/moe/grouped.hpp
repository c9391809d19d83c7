// How the three grouped products correspond to the standard ones.
#pragma once

#include <m3d/ops.h>

#include "ops.hpp"

namespace m3d::moe {

/// Its inputs are the tensors of rows, the groups, each group's matrix, and then each group's bias. The plain
/// op takes one group's rows of the first, its matrix and its bias.
struct Grouped {
  const char* name;
  const char* plain;
  uint32_t groups_port;  ///< So also the number of tensors of rows.

  constexpr uint32_t matrix_port(int64_t group) const {
    return groups_port + 1 + static_cast<uint32_t>(group);
  }
  constexpr uint32_t bias_port(int64_t group, int64_t groups) const { return matrix_port(groups + group); }
};

inline constexpr Grouped forward{M3D_OP_GROUPED_LINEAR, M3D_OP_LINEAR, 1};
inline constexpr Grouped input_grad{M3D_OP_GROUPED_LINEAR_INPUT_GRAD, M3D_OP_LINEAR_INPUT_GRAD, 1};
inline constexpr Grouped weight_grad{M3D_OP_GROUPED_LINEAR_WEIGHT_GRAD, M3D_OP_LINEAR_WEIGHT_GRAD, 2};

}  // namespace m3d::moe
