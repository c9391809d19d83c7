// Pipeline schedules against a simulation of their stages, and what the sharders decide.
#include <gtest/gtest.h>
#include <m3d/pipeline.h>
#include <m3d/sharder.h>

#include <algorithm>
#include <map>
#include <utility>

#include "tests/support/host.hpp"

namespace m3d::test {
namespace {

using Order = std::vector<m3d_action>;

/// A component with its manifest's defaults, apart from `arguments`.
template <class Table>
struct Made {
  Made(const char* kind, const char* name, Attributes arguments = {})
      : instance(host.context().create_named(kind, name, arguments)),
        table(*static_cast<const Table*>(instance.table)) {}

  TestHost host{"run.threads = 1"};
  m3d_instance instance;
  const Table& table;
};

struct Schedule : Made<m3d_pipeline> {
  explicit Schedule(const char* name, Attributes arguments = {}) : Made(M3D_PIPELINE_KIND, name, arguments) {}

  int64_t chunks() const {
    int64_t count = 0;
    call(table.chunks, instance.self, &count);
    return count;
  }
  Order order(int64_t stages, int64_t index, int64_t micro_batches) const {
    const m3d_stage stage{sizeof(m3d_stage), stages, index, micro_batches};
    Order actions(2 * chunks() * micro_batches);
    call(table.order, instance.self, &stage, actions.data());
    return actions;
  }
};

/// Plays all stages. A forward pass takes one tick, a backward pass two, and a send none.
class Simulation {
 public:
  Simulation(const Schedule& schedule, int64_t stages, int64_t micro_batches)
      : most_in_flight(stages),
        stages_(stages),
        model_chunks_(stages * schedule.chunks()),
        clocks_(stages),
        in_flight_(stages) {
    std::vector<Order> orders;
    std::vector<std::size_t> next(stages);
    orders.reserve(stages);
    for (int64_t stage = 0; stage < stages; ++stage)
      orders.push_back(schedule.order(stages, stage, micro_batches));
    for (bool moved = true; std::exchange(moved, false);) {
      for (int64_t stage = 0; stage < stages; ++stage) {
        for (; next[stage] < orders[stage].size() && play(stage, orders[stage][next[stage]]); ++next[stage])
          moved = true;
      }
    }
    for (int64_t step = 0; step < 2 * model_chunks_; ++step)
      finished = finished && std::ssize(ends_[step]) == micro_batches;
    idle = *std::ranges::max_element(clocks_) - 3 * schedule.chunks() * micro_batches;
  }

  bool finished = true;
  int64_t idle = 0;                     ///< The ticks that each stage does not work.
  std::vector<int64_t> most_in_flight;  ///< For each stage, the forward passes whose activations it holds.

 private:
  /// False if the action's input is not there, or if it is not its pass's next micro-batch.
  bool play(int64_t stage, const m3d_action& action) {
    const int64_t model_chunk = action.chunk * stages_ + stage;
    const int64_t step = action.backward != 0 ? 2 * model_chunks_ - 1 - model_chunk : model_chunk;
    if (action.micro_batch != std::ssize(ends_[step])) return false;
    if (step > 0 && action.micro_batch >= std::ssize(ends_[step - 1])) return false;
    const int64_t arrival = step > 0 ? ends_[step - 1][action.micro_batch] : 0;
    clocks_[stage] = std::max(clocks_[stage], arrival) + (action.backward != 0 ? 2 : 1);
    ends_[step].push_back(clocks_[stage]);
    in_flight_[stage] += action.backward != 0 ? -1 : 1;
    most_in_flight[stage] = std::max(most_in_flight[stage], in_flight_[stage]);
    return true;
  }

  int64_t stages_, model_chunks_;
  std::vector<int64_t> clocks_, in_flight_;
  /// For each step through the chunks and back, when each micro-batch finished it.
  std::map<int64_t, std::vector<int64_t>> ends_;
};

/// The bubble is (stages - 1) / (chunks * micro_batches) of the work (Narayanan et al., 2021), which is
/// stages - 1 passes each way. `held(stages, stage, micro_batches)` is the most passes in flight.
template <class Held>
void check(const Schedule& schedule, const Held& held) {
  for (int64_t stages = 2; stages <= 6; ++stages) {
    for (int64_t micro_batches = 1; micro_batches <= 4 * stages + 1; ++micro_batches) {
      SCOPED_TRACE(
          concat(stages, " stages, ", schedule.chunks(), " chunks, ", micro_batches, " micro-batches"));
      const Simulation run(schedule, stages, micro_batches);
      ASSERT_TRUE(run.finished);
      // With several chunks, a short last round takes no more time or memory than a full one.
      const int64_t missing = schedule.chunks() == 1 ? 0 : (stages - micro_batches % stages) % stages;
      EXPECT_GE(run.idle, 3 * (stages - 1));
      EXPECT_LE(run.idle, 3 * (stages - 1 + missing * schedule.chunks()));
      for (int64_t stage = 0; stage < stages; ++stage) {
        const int64_t most = held(stages, stage, micro_batches + missing);
        EXPECT_LE(run.most_in_flight[stage], most) << "stage " << stage;
        EXPECT_GE(run.most_in_flight[stage], missing == 0 ? most : 1) << "stage " << stage;
      }
    }
  }
}

TEST(Pipelines, GpipeHasTheTextbookBubbleAndHoldsEveryMicroBatch) {
  check(Schedule("gpipe"),
        [](int64_t /*stages*/, int64_t /*stage*/, int64_t micro_batches) { return micro_batches; });
}

TEST(Pipelines, OneForwardOneBackwardHoldsOneMicroBatchForEachStageThatIsLeft) {
  check(Schedule("1f1b"), [](int64_t stages, int64_t stage, int64_t micro_batches) {
    return std::min(stages - stage, micro_batches);
  });
}

TEST(Pipelines, InterleavingDividesTheBubbleAndNeverStalls) {
  EXPECT_EQ(Schedule("interleaved").chunks(), 2);
  for (const int64_t chunks : {1, 2, 3, 4}) {
    const Schedule schedule("interleaved", {{"chunks", chunks}});
    ASSERT_EQ(schedule.chunks(), chunks);
    // The first stage holds 1 + (stages - 1) / (stages * chunks) times the whole model's activations
    // (Korthikanti et al., 2022), and each later stage two passes fewer.
    check(schedule, [&](int64_t stages, int64_t stage, int64_t micro_batches) {
      return std::min(stages * chunks + stages - 1 - 2 * stage, chunks * micro_batches);
    });
  }
}

struct Sharder : Made<m3d_sharder> {
  explicit Sharder(const char* name, Attributes arguments = {}) : Made(M3D_SHARDER_KIND, name, arguments) {}

  m3d_residence place(int64_t rows, int64_t columns) const {
    const m3d_parameter parameter{sizeof(m3d_parameter), "weight", M3D_ROLE_MATRIX, 2, {rows, columns}};
    m3d_residence residence{sizeof(m3d_residence)};
    call(table.place, instance.self, &parameter, &residence);
    return residence;
  }
  m3d_overlap overlap() const {
    m3d_overlap overlap{sizeof(m3d_overlap)};
    call(table.overlap, instance.self, &overlap);
    return overlap;
  }
};

TEST(Sharders, EachShardsOneThingMoreAndTakesTheSharedOptions) {
  m3d_shard_level level = M3D_SHARD_NOTHING;
  for (const char* name : {"ddp", "zero1", "zero2", "zero3"}) {
    SCOPED_TRACE(name);
    const Sharder plain(name);
    EXPECT_EQ(plain.place(1, 1).level, level++);
    EXPECT_EQ(plain.place(4, 4).state_space, M3D_SPACE_DEVICE);
    EXPECT_EQ(plain.overlap().bucket_bytes, 25 * 1024 * 1024);
    const Sharder tuned(name, {{"offload", true}, {"bucket_mb", 0.5}});
    EXPECT_EQ(tuned.place(4, 4).state_space, M3D_SPACE_HOST);
    EXPECT_EQ(tuned.overlap().bucket_bytes, 512 * 1024);
  }
}

TEST(Sharders, Zero3KeepsSmallWeightsReplicatedAndGathersAhead) {
  EXPECT_EQ(Sharder("zero3").overlap().prefetch, 1);
  const Sharder sharder("zero3", {{"keep_below", 12}, {"prefetch", 3}});
  EXPECT_EQ(sharder.place(11, 1).level, M3D_SHARD_GRADIENTS);
  EXPECT_EQ(sharder.place(3, 4).level, M3D_SHARD_WEIGHTS);
  EXPECT_EQ(sharder.overlap().prefetch, 3);
}

}  // namespace
}  // namespace m3d::test
