// A rank's part in taking a batch through the model.
#pragma once

#include "core/distributed/pipeline_schedule.hpp"
#include "core/plan/program.hpp"

namespace m3d::core {

struct PipelineProgram {
  std::vector<std::unique_ptr<Program>> chunks;
  PipelineSchedule timetable;
  double sample_flops = 0;  ///< Of the whole model's matrix products, without recomputation.
  m3d_type results{};       ///< Of M3D_RESULTS, in Plan::results.
  int results_chunk = -1;   ///< The chunk that computes those, if this rank is the one to read them.

  /// Where a stash is in the arena. The scratch memory comes first.
  uint64_t stash_offset(std::size_t chunk, int slot) const {
    uint64_t offset = 0;
    for (const std::unique_ptr<Program>& program : chunks)
      offset = std::max(offset, program->scratch_bytes());
    for (std::size_t i = 0; i < chunk; ++i) offset += timetable.slots[i] * chunks[i]->stash_bytes();
    return offset + slot * chunks[chunk]->stash_bytes();
  }
  uint64_t arena_bytes() const {
    return chunks.empty() ? 0 : stash_offset(chunks.size() - 1, timetable.slots.back());
  }
};

}  // namespace m3d::core
