// The cost model's parts, against closed forms.

#include "tools/planner/timeline.hpp"

#include <gtest/gtest.h>

#include "core/config/config.hpp"
#include "core/config/toml.hpp"
#include "tests/support/files.hpp"

namespace m3d::planning {
namespace {

/// Even stages under a real schedule. A stage's forward passes take 1 s for a micro-batch, and its backward 2
/// s.
std::vector<StageCost> even_stages(const std::string& schedule, int stages, int64_t micro_batches,
                                   double message = 0) {
  static const core::Installation installation = core::find_installation(test::build_dir());
  const core::Config config(installation, core::parse_toml("parallel.schedule = " + schedule, {}), true);
  core::Messages muted(nullptr);
  core::Host host(config, muted, 0);
  const auto order = host.create(M3D_PIPELINE_KIND, config.root.at("parallel.schedule"));
  std::vector<StageCost> all;
  for (int stage = 0; stage < stages; ++stage) {
    StageCost& cost = all.emplace_back(
        StageCost{core::make_schedule(*order, {{1, 1, stages}, stage}, micro_batches, true), micro_batches});
    const std::size_t chunks = cost.schedule.slots.size();
    const PassCost forward{1 / static_cast<double>(chunks)};
    const PassCost backward{2 * forward.compute};
    cost.actions.assign(chunks,
                        {ActionCost{forward, forward, message}, ActionCost{backward, backward, message}});
  }
  return all;
}

// Narayanan et al. (2021), sections 2.2.1 and 2.2.2.
TEST(Timeline, TheBubbleOfEvenStagesIsStagesLessOneOverMicroBatchesAndChunks) {
  for (const auto& [schedule, chunks] : {std::pair{"'gpipe'", 1},
                                         {"'1f1b'", 1},
                                         {"{ type = 'interleaved', chunks = 2 }", 2},
                                         {"{ type = 'interleaved', chunks = 3 }", 3}}) {
    for (const auto& [stages, micro_batches] : {std::pair{2, 2}, {4, 8}, {8, 32}}) {
      SCOPED_TRACE(testing::Message() << schedule << ", " << stages << " stages, " << micro_batches);
      const StepTime time = simulate_step(even_stages(schedule, stages, micro_batches));
      EXPECT_NEAR(time.bubble, (stages - 1.0) / micro_batches / chunks, 1e-9);
      EXPECT_NEAR(time.compute, 3.0 * micro_batches, 1e-9);
      // With chunks, a long pipeline also waits for neighbours to reach their ends of a message.
      const double waiting = time.pipeline - 3.0 * (stages - 1) / chunks;
      EXPECT_GT(waiting, -1e-9);
      if (chunks == 1 || stages <= 4) {
        EXPECT_LT(waiting, 1e-9);
      }
    }
  }
}

TEST(Timeline, ALoneMicroBatchWaitsForEveryMessageWhichIsNotPartOfTheBubble) {
  const StepTime time = simulate_step(even_stages("'1f1b'", 4, 1, 0.25));
  EXPECT_DOUBLE_EQ(time.total(), 4 * 3 + 2 * 3 * 0.25);
  EXPECT_DOUBLE_EQ(time.bubble, 3);
}

TEST(Timeline, AReductionCostsOnlyWhatOutlastsTheLastPass) {
  std::vector<StageCost> stages = even_stages("'1f1b'", 2, 4);
  stages[1].actions[0][1].last = {.compute = 2, .background = 3, .background_ends = 3.5};
  EXPECT_DOUBLE_EQ(simulate_step(stages).data, 0);  // The first stage has 2 s of work left by then.
  stages[0].actions[0][1].last = stages[1].actions[0][1].last;
  EXPECT_DOUBLE_EQ(simulate_step(stages).data, 1.5);
}

TEST(CostModel, AGroupUsesTheNetworkOnlyIfItSpansNodesAndThenEachMembersLink) {
  const Hardware hardware =
      make_hardware(default_preset(), 1,
                    read_figures({"intra_node_bandwidth=100", "inter_node_bandwidth=1", "link_efficiency=0.5",
                                  "intra_node_latency=1", "inter_node_latency=10", "ranks_per_node=8"}));
  const auto seconds = [&](int tensor, int data, core::Axis axis) {
    const CostModel model(hardware, M3D_BF16, {{tensor, data, 1}});
    return model.seconds(model.spread(axis), {1, 800});
  };
  EXPECT_DOUBLE_EQ(seconds(8, 4, core::tensor_axis), 3 + 700 / 50.0);
  EXPECT_DOUBLE_EQ(seconds(8, 4, core::data_axis), 20 + 600 / 0.5);
  EXPECT_DOUBLE_EQ(seconds(1, 32, core::data_axis), 3 + 20 + 600 / 8.0 / 0.5);
  // The second group of six has ranks on two nodes.
  EXPECT_DOUBLE_EQ(seconds(6, 4, core::tensor_axis), 2 + 10 + 400 / 3.0 / 0.5);
}

}  // namespace
}  // namespace m3d::planning
