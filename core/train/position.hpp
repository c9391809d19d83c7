// How far a run has come.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace m3d::core {

struct LossScaleState {
  double value = 1;
  int64_t clean_steps = 0;  ///< Since the last overflow or doubling.
  int64_t overflows = 0;    ///< Since the last doubling.
};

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

}  // namespace m3d::core
