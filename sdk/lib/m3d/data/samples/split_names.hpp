// The names of the three splits, by m3d_split.
#pragma once

#include <array>

namespace m3d::samples {

/// The option that gives a split's files.
inline constexpr std::array<const char*, 3> path_keys{"path", "valid", "test"};
/// As a command's option `--split` has them.
inline constexpr std::array<const char*, 3> split_keys{"train", "valid", "test"};
/// For messages.
inline constexpr std::array<const char*, 3> split_names{"training", "validation", "test"};

}  // namespace m3d::samples
