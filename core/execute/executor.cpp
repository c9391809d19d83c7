#include "core/execute/executor.hpp"

namespace m3d::core {

Executor::Executor(Machine& machine, const PipelineProgram& routine) : machine_(machine), routine_(routine) {
  std::size_t events = 0;
  for (std::size_t chunk = 0; chunk < routine.chunks.size(); ++chunk) {
    machine.attach({routine.chunks[chunk].get()});
    slots_.emplace_back();
    for (int i = 0; i < routine.timetable.slots[chunk]; ++i) {
      slots_.back().push_back(
          {{routine.chunks[chunk].get(), machine.arena() + routine.stash_offset(chunk, i)},
           machine.spare_event(events++)});
    }
  }
  for (const Tick& tick : routine.timetable.ticks) {
    Exchange& exchange = exchanges_.emplace_back(Exchange{.group = pipeline_group, .world = machine.world()});
    for (const auto& [turn, sent, peer] : tick.messages) {
      routine.chunks[turn.chunk]->add_messages(turn.backward, sent, peer, slot(turn).stash.memory, exchange);
      exchange.label +=
          fmt::format("{}{} micro-batch {} {} stage {}", exchange.label.empty() ? "" : ", ",
                      sent ? "sending" : "receiving", turn.micro_batch, sent ? "to" : "from", peer);
    }
  }
}

void Executor::play(const Batch& batch, const Buffer* results, std::byte* host) {
  for (std::size_t at = 0; at < exchanges_.size(); ++at) {
    const auto& [work, messages] = routine_.timetable.ticks[at];
    if (work && work->micro_batch < batch.micro_batches()) {
      machine_.wait(Machine::pipeline_stream, slot(*work).exchanged);
      batch.send(machine_, work->micro_batch);
      machine_.replay(slot(*work).stash, work->backward, work->micro_batch + 1 == batch.micro_batches());
      if (work->chunk == routine_.results_chunk) {
        const uint64_t bytes = bytes_of(routine_.results);
        machine_.fetch(host + work->micro_batch * bytes, *results, bytes);
      }
    }
    if (messages.empty()) continue;
    machine_.exchange(Machine::pipeline_stream, exchanges_[at]);
    for (const Message& message : messages)
      machine_.record(Machine::pipeline_stream, slot(message.turn).exchanged);
  }
  machine_.join();
}

}  // namespace m3d::core
