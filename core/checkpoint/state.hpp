// What a checkpoint holds besides tensors.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>

#include "core/config/setting.hpp"
#include "core/train/position.hpp"

namespace m3d::core {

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
