// What a checkpoint holds besides tensors.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>

#include "core/train/loss_scale.hpp"

namespace m3d::core {

/// See m3d_cursor.
using SourceCounts = std::map<std::string, int64_t>;

/// With those counts, the config, the weights and the optimizer's state, this decides the rest of a run:
/// all randomness is a function of it.
struct Position {
  int64_t step = 0;     ///< Steps taken.
  int64_t updates = 0;  ///< Those of them that were not skipped.
  int64_t samples = 0;  ///< Trained on.
  int64_t tokens = 0;
  LossScaleState loss_scale;
};

struct SavedState {
  Position position;
  SourceCounts sources;
  Setting config;
  Setting earlier_data{.form = M3D_LIST};  ///< Each `[data]` that the run had before that of `config`.

  /// From the head of a checkpoint's index.
  static SavedState of(const nlohmann::json& head, const std::filesystem::path& folder);
  nlohmann::json head() const;
};

}  // namespace m3d::core
