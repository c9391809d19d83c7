// Failures that are reported against other trainers, and the memory that ZeRO promises.

#include <cmath>
#include <mutex>
#include <set>

#include "core/execute/initialization.hpp"
#include "core/train/ranks.hpp"
#include "tests/parallel/job.hpp"
#include "tests/support/buffers.hpp"

namespace m3d::test {
namespace {

using Promises = Job;

Keys tensor_and_sequence() { return {"parallel.tensor=2", "parallel.sequence=true"}; }

TEST_F(Promises, HalfRopeWithSequenceParallelismFollowsOneRank) {
  expect_same_run(2, tensor_and_sequence(),
                  {"model.head_size=8", "model.position={type='rope', fraction=0.5}"});
}

TEST_F(Promises, ValidatingBeforeTheFirstStepWithoutBiasesFinishes) {
  const auto first_validation = [&](int ranks, const Keys& layout) {
    std::vector<double> losses(ranks);
    start(ranks, layout + Keys{"model.bias=false"}, [&](const core::Rank& rank) {
      losses[rank.setup.mesh.rank] = rank.trainer.engine().validate(M3D_SPLIT_VALID, 9).objective;
      rank.trainer.run(INT64_MAX);
    });
    return losses.back();
  };
  EXPECT_NEAR(first_validation(4, {"parallel.tensor=2", "parallel.pipeline=2"}), first_validation(1, {}),
              1e-12);
}

TEST_F(Promises, TheRanksHoldEachParameterOnceOnEveryLayout_Plain) {
  // The embeddings, the final norm, and in each block two norms, four projections and the MLP.
  constexpr int64_t tied = 11 * 8 + 10 * 8 + 16 + 6 * (32 + 4 * 24 * 8 + 3 * 24 + 8 + 2 * 8 * 22 + 22 + 8);
  for (const auto& [tie, expected] : {std::pair{"true", tied}, std::pair{"false", tied + int64_t{11} * 8}}) {
    for (const auto& [ranks, layout] : std::vector<std::pair<int, Keys>>{
             {1, {}},
             {4, {"parallel.tensor=4"}},
             {3, {"parallel.pipeline=3"}},
             {8, {"parallel.tensor=2", "parallel.pipeline=2", "parallel.sharding=zero3"}}}) {
      std::mutex mutex;
      std::set<std::pair<std::string, int64_t>> held;
      const int64_t count = expected;
      start(ranks, layout + Keys{std::string("model.tie_embeddings=") + tie}, [&](const core::Rank& rank) {
        EXPECT_EQ(rank.setup.host.parameters().count(), count);
        const std::lock_guard lock(mutex);
        for (const core::LocalParameter& local : rank.setup.plan->local_parameters) {
          const core::Buffer& weight = rank.setup.plan->store.weight(*local.parameter);
          for (int64_t i = 0; i < core::elements_of(weight.part); ++i)
            held.emplace(weight.path, weight.run_at(i).first);
        }
      });
      EXPECT_EQ(std::ssize(held), expected);
    }
  }
}

TEST_F(Promises, NormWeightsStayIdenticalAcrossTensorRanks) {
  std::array<std::map<std::string, std::vector<double>>, 2> norms;
  train(2, tensor_and_sequence() + Keys{"run.precision=fp32"}, [&](const core::Rank& rank) {
    for (const core::Buffer& buffer : rank.setup.plan->store.all()) {
      if (buffer.use == core::Use::weight && buffer.path.find("norm") != std::string::npos)
        norms.at(rank.setup.mesh.rank)[buffer.path] = read_buffer(rank.trainer.engine().runtime(), buffer);
    }
  });
  ASSERT_EQ(norms[0].size(), 2 * 13);
  EXPECT_NE(norms[0].at("blocks.3.mlp_norm.gain").front(), 1);
  EXPECT_EQ(norms[0], norms[1]);
}

TEST_F(Promises, ACurriculumRunsOnFourStages) {
  const Keys curriculum{"curriculum={min=2, steps=4, multiple=1}"};
  EXPECT_LT(train(4, curriculum + Keys{"parallel.pipeline=4"}).front().at("seq_len"), 10);
  expect_same_run(4, {"parallel.pipeline=4"}, curriculum);
  // At first there are fewer positions than tensor ranks.
  expect_same_run(8, {"parallel.pipeline=2", "parallel.tensor=4", "parallel.sequence=true"},
                  {"curriculum={type='discrete', lengths=[1, 3], steps=[1, 3]}"});
}

TEST_F(Promises, AllShardersReportOneGradientNormWithFourAccumulationSteps_Plain) {
  for (const std::string sharder : {"ddp", "zero1", "zero2", "zero3"})
    expect_same_run(2, {"parallel.sharding=" + sharder}, {"train.batch=8"});
}

TEST_F(Promises, AnOverflowOnOneRankSkipsTheStepOnAll) {
  const Keys keys{"run.precision=fp16", "train.loss_scale.initial=16", "parallel.tensor=2",
                  "parallel.pipeline=2", "parallel.sharding=zero2"};
  start(8, keys, [&](const core::Rank& rank) {
    core::Runtime& runtime = rank.trainer.engine().runtime();
    core::Store& store = rank.setup.plan->store;
    const core::Parameter& mine = *rank.setup.plan->local_parameters.back().parameter;
    if (rank.setup.mesh.rank == 5) {
      core::fill_buffer(runtime, rank.setup.host.threads(),
                        store.gradient(*store.parameters().find("blocks.5.mlp.up.weight")),
                        [](int64_t /*first*/, int64_t /*count*/, double* values) { values[0] = HUGE_VAL; });
    }
    const std::vector<double> before = read_buffer(runtime, store.master(mine));
    rank.trainer.begin(INT64_MAX);
    rank.trainer.step();
    EXPECT_EQ(rank.trainer.position().updates, 0);
    EXPECT_EQ(read_buffer(runtime, store.master(mine)), before);
    rank.trainer.step();
    EXPECT_EQ(rank.trainer.position().updates, 1);
    EXPECT_NE(read_buffer(runtime, store.master(mine)), before);
  });
}

TEST_F(Promises, SixteenBitRunsFollowOneRankWithinRounding_Plain) {
  for (const std::string sharder : {"ddp", "{type='zero1', offload=true}", "zero2", "zero3"}) {
    const Keys model =
        model_factor("model").at(2) + Keys{"run.precision=bf16", "optimizer={type='sgd', lr=1.0}"};
    const Curve alone = train(1, model);
    const Curve split =
        train(8, model + tensor_and_sequence() + Keys{"parallel.pipeline=2", "parallel.sharding=" + sharder});
    // bf16 has 8 bits.
    for (std::size_t i = 0; i < alone.size(); ++i)
      EXPECT_NEAR(split[i].at("valid_loss"), alone[i].at("valid_loss"), 0.02) << sharder;
    EXPECT_LT(split.back().at("valid_loss"), split.front().at("valid_loss") - 0.1);
  }
}

TEST_F(Promises, OneRankIsRightOnAnAsynchronousDevice) { expect_same_run(1, {"run.device=deferred"}); }

TEST_F(Promises, RanksWithNoSampleDoNoHarm) {
  expect_same_run(3, {"parallel.sharding=zero3"}, {"train.batch=2"});
}

TEST_F(Promises, StateFollowsTheZeroFormulas_Plain) {
  struct Formula {
    const char* precision;
    const char* sharder;
    double replicated, sharded;  ///< Bytes for each parameter: replicated + sharded / ranks.
  };
  for (const Formula& formula : std::vector<Formula>{{"fp32", "ddp", 16, 0},
                                                     {"fp32", "zero1", 8, 8},
                                                     {"fp32", "zero2", 4, 12},
                                                     {"fp32", "zero3", 0, 16},
                                                     {"bf16", "ddp", 18, 0},
                                                     {"bf16", "zero1", 6, 12},
                                                     {"bf16", "zero2", 2, 16},
                                                     {"bf16", "zero3", 0, 18}}) {
    for (const int ranks : {2, 3, 4}) {
      const Keys keys{"model.layers=2",
                      "model.hidden=192",
                      "model.head_size=48",
                      "model.ffn_hidden=768",
                      std::string("run.precision=") + formula.precision,
                      std::string("parallel.sharding=") + formula.sharder};
      start(ranks, keys, [&](const core::Rank& rank) {
        // What the device was asked for, less the arena.
        const auto measured = static_cast<double>(rank.trainer.engine().runtime().allocated_bytes() -
                                                  rank.setup.plan->memory().activations);
        const double expected = static_cast<double>(rank.setup.host.parameters().count()) *
                                (formula.replicated + formula.sharded / ranks);
        EXPECT_NEAR(measured / expected, 1, 0.05)
            << formula.sharder << " in " << formula.precision << " on " << ranks;
        if (rank.setup.mesh.rank == 0 && ranks == 4)
          std::printf("%s %s: %.4f of the formula\n", formula.precision, formula.sharder,
                      measured / expected);
      });
    }
  }
}

TEST_F(Promises, Zero3NeverHoldsTheWholeModel) {
  start(8,
        {"model.layers=48", "model.hidden=64", "model.ffn_hidden=512", "parallel.sharding=zero3",
         "run.precision=fp32", "optimizer={type='sgd', momentum=0}", "train.recompute=full"},
        [](const core::Rank& rank) {
          EXPECT_LT(rank.trainer.engine().runtime().allocated_bytes(),
                    4 * rank.setup.host.parameters().count() / 2);
        });
}

TEST_F(Promises, OffloadingLeavesOnlyWeightsAndGradientsOnTheDevice) {
  start(2, {"parallel.sharding={type='zero2', offload=true}", "run.precision=bf16"},
        [](const core::Rank& rank) {
          EXPECT_EQ(rank.setup.plan->memory().optimizer, 0);
          EXPECT_GE(rank.setup.plan->store.bytes(M3D_SPACE_HOST),
                    12 * rank.setup.host.parameters().count() / 2);
        });
}

/// How many exchanges of each kind a micro-batch has on the tensor axis, in blocks.
std::map<std::string, int> collectives_in_blocks(const core::Rank& rank) {
  std::map<std::string, int> counts;
  for (const auto& launch : rank.setup.plan->train.chunks[0]->launches()) {
    if (launch->node.action == core::Action::exchange && launch->node.origin.block == 3)
      ++counts[launch->node.raw.op];
  }
  return counts;
}

TEST_F(Promises, ABlockCommunicatesNoMoreThanMegatronsDoes) {
  using Counts = std::map<std::string, int>;
  for (const std::string block : {"pre_ln", "post_ln"}) {
    const Keys model{"model.block=" + block, "model.activation=swiglu", "model.position=rope",
                     "parallel.tensor=2"};
    start(2, model, [](const core::Rank& rank) {
      EXPECT_EQ(collectives_in_blocks(rank), (Counts{{"all_reduce", 4}}));
    });
    // Two of the gathers are of inputs that were not kept replicated for the weights' gradients.
    start(2, model + tensor_and_sequence(), [](const core::Rank& rank) {
      EXPECT_EQ(collectives_in_blocks(rank), (Counts{{"all_gather", 6}, {"reduce_scatter", 4}}));
    });
  }
}

TEST_F(Promises, StagesAreBalancedByCost) {
  // An output layer that costs more than all the blocks gets a stage to itself.
  start(2, {"parallel.pipeline=2", "model.vocab=4000"}, [](const core::Rank& rank) {
    for (const core::LocalParameter& local : rank.setup.plan->local_parameters)
      EXPECT_TRUE(rank.setup.mesh.rank == 0 || !local.parameter->path.starts_with("blocks"));
  });
  EXPECT_EQ(core::balance({1, 0, 4, 4, 4, 4, 4, 9}, 3), (std::vector{0, 0, 0, 0, 1, 1, 1, 2}));
}

TEST_F(Promises, AnErrorOnOneRankEndsAllWithThatError) {
  try {
    start(4, {"parallel.pipeline=2", "parallel.sharding=zero3"}, [](const core::Rank& rank) {
      rank.trainer.begin(INT64_MAX);
      rank.trainer.step();
      if (rank.setup.mesh.rank == 2) throw core::bad_input("the third rank gives up");
      rank.trainer.step();
    });
    FAIL();
  } catch (const core::Error& error) {
    EXPECT_STREQ(error.what(), "the third rank gives up");
  }
}

}  // namespace
}  // namespace m3d::test
