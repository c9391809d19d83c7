// Queues a routine on a machine, tick by tick.
#pragma once

#include "core/execute/batch.hpp"

namespace m3d::core {

class Executor {
 public:
  /// The machine's arena must hold the routine, and stay where it is.
  Executor(Machine& machine, const PipelineProgram& routine);

  /// Queues every micro-batch's passes, sends and receives. It allocates nothing. If the routine has results
  /// for this rank, each micro-batch's are copied from `results` to `host`, one after the other.
  void play(const Batch& batch, const Buffer* results = nullptr, std::byte* host = nullptr);
  const PipelineProgram& routine() const { return routine_; }

 private:
  struct Slot {
    Stash stash;
    m3d_event* exchanged;  ///< After the last send from it, or receive into it.
  };

  Slot& slot(const PipelineAction& turn) { return slots_[turn.chunk][turn.slot]; }

  Machine& machine_;
  const PipelineProgram& routine_;
  std::vector<std::vector<Slot>> slots_;
  std::vector<Exchange> exchanges_;  ///< For each tick.
};

}  // namespace m3d::core
