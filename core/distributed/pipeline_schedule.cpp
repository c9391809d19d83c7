#include "core/distributed/pipeline_schedule.hpp"

#include <deque>
#include <m3d/support/text/words.hpp>
#include <map>
#include <set>

namespace m3d::core {
namespace {

/// Lends a stage's slots to micro-batches, the lowest first.
class Slots {
 public:
  explicit Slots(int64_t chunks) : counts(chunks), free_(chunks) {}

  PipelineAction assign(const m3d_action& action) {
    const auto [entry, is_new] = taken_.try_emplace({action.chunk, action.micro_batch});
    std::set<int>& free = free_[action.chunk];
    if (is_new) entry->second = free.empty() ? counts[action.chunk]++ : free.extract(free.begin()).value();
    return {action, entry->second};
  }
  void release(const PipelineAction& action) {
    taken_.erase({action.chunk, action.micro_batch});
    free_[action.chunk].insert(action.slot);
  }

  std::vector<int> counts;

 private:
  std::vector<std::set<int>> free_;
  std::map<std::pair<int, int64_t>, int> taken_;
};

class Clock {
 public:
  Clock(const Component& schedule, int stages, int64_t micro_batches, bool backward_too)
      : stages_(stages), chunks_(chunks_of(schedule)), done_(stages * chunks_) {
    for (int index = 0; index < stages; ++index) {
      const m3d_stage stage{sizeof(m3d_stage), stages, index, micro_batches};
      std::vector<m3d_action> actions(2 * chunks_ * micro_batches);
      schedule.call(&m3d_pipeline::order, &stage, actions.data());
      std::erase_if(actions, [&](const m3d_action& action) { return action.backward != 0 && !backward_too; });
      left_ += actions.size();
      waiting_.emplace_back(actions.begin(), actions.end());
    }
  }

  bool finished() const { return left_ == 0; }
  int64_t chunks() const { return chunks_; }
  /// The model's chunk that gets an action's results. At the two ends it is out of range.
  int64_t next_chunk(int stage, const m3d_action& action) const {
    return global_chunk(stage, action) + (action.backward != 0 ? -1 : 1);
  }

  /// Each stage whose next action has its inputs does it.
  std::vector<std::pair<int, m3d_action>> tick() {
    std::vector<std::pair<int, m3d_action>> taken;
    for (int stage = 0; stage < stages_; ++stage) {
      if (!waiting_[stage].empty() && ready(stage, waiting_[stage].front()))
        taken.emplace_back(stage, waiting_[stage].front());
    }
    for (const auto& [stage, action] : taken) {
      ++done_[global_chunk(stage, action)].at(action.backward);
      waiting_[stage].pop_front();
    }
    left_ -= taken.size();
    return taken;
  }

 private:
  int64_t global_chunk(int stage, const m3d_action& action) const {
    return int64_t{action.chunk} * stages_ + stage;
  }

  bool ready(int stage, const m3d_action& action) const {
    if (action.chunk < 0 || action.chunk >= chunks_ || action.backward > 1) return false;
    const int64_t own = global_chunk(stage, action);
    const int64_t batch = action.micro_batch;
    if (done_[own].at(action.backward) != batch) return false;
    if (action.backward == 0) return own == 0 || done_[own - 1][0] > batch;
    return done_[own][0] > batch && (own + 1 == std::ssize(done_) || done_[own + 1][1] > batch);
  }

  int stages_;
  int64_t chunks_;
  std::vector<std::deque<m3d_action>> waiting_;
  std::vector<std::array<int64_t, 2>> done_;  ///< For each chunk and pass, how many micro-batches.
  std::size_t left_ = 0;
};

}  // namespace

int64_t chunks_of(const Component& schedule) {
  int64_t chunks = 0;
  schedule.call(&m3d_pipeline::chunks, &chunks);
  if (chunks < 1)
    throw failure("the pipeline schedule {} has {} chunks on each stage", schedule.spec().name, chunks);
  return chunks;
}

PipelineSchedule make_schedule(const Component& schedule, const Mesh& mesh, int64_t micro_batches,
                               bool backward_too) {
  const int stages = mesh.size[pipeline_axis];
  const int me = mesh.index(pipeline_axis);
  PipelineSchedule table{{}, {1}};
  if (stages == 1) {
    for (int64_t batch = 0; batch < micro_batches; ++batch)
      table.ticks.push_back({PipelineAction{{batch, 0, 0}, 0}, {}});
    return table;
  }
  Clock clock(schedule, stages, micro_batches, backward_too);
  Slots slots(clock.chunks());
  while (!clock.finished()) {
    const std::vector<std::pair<int, m3d_action>> taken = clock.tick();
    if (taken.empty()) {
      throw bad_input("the pipeline schedule {} stalls with {} stages and {} micro-batches; try \"1f1b\"",
                      in_quotes(schedule.spec().name), stages, micro_batches);
    }
    Tick tick;
    for (const auto& [stage, action] : taken) {
      if (stage == me) tick.work = slots.assign(action);
      const int64_t next = clock.next_chunk(stage, action);
      if (next < 0 || next == stages * clock.chunks()) continue;
      const auto peer = static_cast<int>(next % stages);
      if (stage == me) tick.messages.push_back({slots.assign(action), true, peer});
      const m3d_action consumer{action.micro_batch, static_cast<int32_t>(next / stages), action.backward};
      if (peer == me) tick.messages.push_back({slots.assign(consumer), false, stage});
    }
    if (tick.work && (tick.work->backward != 0 || !backward_too)) slots.release(*tick.work);
    if (tick.work || !tick.messages.empty()) table.ticks.push_back(std::move(tick));
  }
  table.slots = slots.counts;
  return table;
}

}  // namespace m3d::core
