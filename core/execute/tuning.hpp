// The choices that a run's kernels make by timing. See m3d_kernel::tune.
#pragma once

#include <filesystem>

#include "core/train/setup.hpp"

namespace m3d::core {

class Tuning {
 public:
  /// Has the plan's kernels take the choices of `RUN/tuning.json`, and time what is not there. All ranks call
  /// it, before their memory is allocated, and end with the same choices.
  Tuning(Setup& setup, World& world);

  /// Writes that file, if a choice is new. Rank 0 calls it, once the run's folder is its own.
  /// False if none is.
  bool save() const;

 private:
  using Choices = std::map<std::string, int64_t>;

  void load();
  void tune(const Setup& setup);

  std::filesystem::path file_;
  Choices saved_, choices_;  ///< By "provider: key".
  std::string provider_;     ///< The one that is being asked.
};

}  // namespace m3d::core
