// Runs on emulated GPUs in which Q, K and V are one product, against runs in which they are three.
#include <gmock/gmock.h>

#include <atomic>

#include "core/train/ranks.hpp"
#include "tests/cuda/emulated.hpp"
#include "tests/cuda/libraries/stand_in/cublas_lt.hpp"
#include "tests/parallel/job.hpp"

namespace m3d::test {
namespace {

/// The layers that `linear_joined`, its input's gradient and its weights' gradients take, in the plans of all
/// ranks.
using Parts = std::array<int64_t, 3>;

class Joined : public Job {
 protected:
  /// Two blocks whose widths stay multiples of 8 on two tensor ranks.
  const Keys small{"model.layers=2", "model.hidden=16", "model.head_size=8", "train.batch=4",
                   "train.micro_batch=2"};
  const Keys on_gpu{"run.device=cuda", "run.precision=fp32"};
  const Keys cube{"parallel.tensor=2", "parallel.pipeline=2"};

  static Parts parts_in(const core::Rank& rank) {
    Parts parts{};
    for (const auto& chunk : rank.setup.plan->train.chunks) {
      for (const auto& launch : chunk->launches()) {
        const std::string_view op = launch->call.op;
        if (!op.starts_with("linear_joined")) continue;
        parts.at(op == "linear_joined"        ? 0
                 : op.ends_with("input_grad") ? 1
                                              : 2) += launch->node.adjoined.at(0).count;
      }
    }
    return parts;
  }

  /// Expects a run to join so many layers, and to follow the CPU's in fp64.
  Curve expect(int ranks, const Keys& layout, const Keys& model, const Parts& expected) const {
    SCOPED_TRACE(testing::PrintToString(layout + model));
    std::array<std::atomic<int64_t>, 3> parts{};
    Curve curve = train(ranks, small + on_gpu + model + layout, [&](const core::Rank& rank) {
      for (std::size_t i = 0; i < parts.size(); ++i) parts.at(i) += parts_in(rank).at(i);
    });
    EXPECT_EQ((Parts{parts[0], parts[1], parts[2]}), expected);
    const Curve on_cpu = train(1, small + model + Keys{"run.device=cpu"},
                               [](const core::Rank& rank) { EXPECT_EQ(parts_in(rank), Parts{}); });
    EXPECT_LT(distance(curve, on_cpu), 1e-4);
    return curve;
  }

  /// The calls of cuBLASLt in a step of two micro-batches.
  uint64_t products(const Keys& keys) const {
    uint64_t count = 0;
    start(1, small + on_gpu + Keys{"eval.every=0"} + keys, [&](const core::Rank& rank) {
      rank.trainer.begin(INT64_MAX);
      const uint64_t before = stand_in::cublas_use().products;
      rank.trainer.step();
      count = stand_in::cublas_use().products - before;
    });
    return count;
  }

  EmulatedGpu emulated;
};

TEST_F(Joined, ProductsGiveWhatSeparateOnesDo) {
  EXPECT_LT(distance(expect(1, {}, {}, {6, 6, 6}), expect(1, {"kernels.fuse=false"}, {}, {})), 1e-4);
}

TEST_F(Joined, EachIsOneCallOfCublas) {
  // Two fewer for each of three ops, two blocks and two micro-batches. The biases have gaps between them.
  for (const std::string precision : {"run.precision=fp32", "run.precision=bf16"})
    EXPECT_EQ(products({precision, "kernels.fuse=false"}) - products({precision}), 2U * 3 * 2 * 2)
        << precision;
}

TEST_F(Joined, WithRecomputationGroupedQueriesAndOtherBlocks) {
  expect(1, {"train.recompute=full"}, {"model.block=post_ln", "model.kv_heads=2"}, {12, 6, 6});
  expect(1, {"train.recompute=selective"},
         {"model.block=parallel", "model.bias=false", "model.position=alibi"}, {6, 6, 6});
}

TEST_F(Joined, UnderRopeAndForAGate) {
  expect(1, {}, {"model.position=rope", "model.activation=swiglu", "model.ffn_hidden=24"}, {10, 10, 10});
  expect(1, {"train.recompute=selective"},
         {"model.position={type='rope', fraction=0.5}", "model.activation=geglu", "model.ffn_hidden=24"},
         {10, 10, 10});
}

TEST_F(Joined, NotWhereAWidthIsOdd) { expect(1, {}, {"model.head_size=5"}, {}); }

TEST_F(Joined, OnTwoByTwoByTwoWithZero3_Plain) {
  if (!std::filesystem::exists(emulated_plugins() + "/communicator/nccl"))
    GTEST_SKIP() << "nccl was not built";
  expect(8, cube + Keys{"parallel.sharding=zero3", "parallel.sequence=true"}, model_factor("model").at(1),
         {24, 24, 24});
  expect(8, cube + Keys{"parallel.sharding=zero3", "train.recompute=full"}, model_factor("model").at(2),
         {48, 24, 24});
}

// The ranks add up the gradients of a single kv head between its products.
TEST_F(Joined, NotAcrossAnExchange) {
  if (!std::filesystem::exists(emulated_plugins() + "/communicator/nccl"))
    GTEST_SKIP() << "nccl was not built";
  expect(4, cube, {"model.kv_heads=1"}, {12, 0, 0});
}

TEST_F(Joined, AttentionStaysWithCudnn) {
  if (!std::filesystem::exists(emulated_plugins() + "/kernels/cudnn")) GTEST_SKIP() << "cudnn was not built";
  const Keys model =
      small + Keys{"model.attention_dropout=0", "model.kv_heads=2", "train.loss_scale.initial=256"};
  const Curve joined =
      train(1, model + Keys{"run.device=cuda", "run.precision=fp16"}, [](const core::Rank& rank) {
        EXPECT_EQ(parts_in(rank), (Parts{6, 6, 6}));
        std::vector<std::string> providers;
        for (const auto& launch : rank.setup.plan->train.chunks[0]->launches()) {
          if (std::string_view(launch->call.op).starts_with("attention"))
            providers.push_back(launch->choice.provider->spec().name);
        }
        EXPECT_EQ(providers, std::vector<std::string>(4, "cudnn"));
      });
  const Curve on_cpu = train(1, model + Keys{"run.device=cpu"});
  for (const auto* metric : {"loss", "grad_norm"})
    EXPECT_NEAR(joined[0].at(metric), on_cpu[0].at(metric), 0x1p-8 * on_cpu[0].at(metric)) << metric;
}

}  // namespace
}  // namespace m3d::test
