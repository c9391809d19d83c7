// Runs whose numbers stop being finite.

#include <algorithm>
#include <cmath>

#include "core/base/error.hpp"
#include "tests/checkpoint/runs.hpp"
#include "tests/support/run.hpp"
#include "tests/support/throws.hpp"

namespace m3d::test {
namespace {

class Divergence : public Runs {
 protected:
  static Words poisoned(const std::string& in) {
    const std::string tests = build_dir() / "tests";
    return {"plugins.paths=['" + tests + "/poison', '" + tests + "/parallel/deferred']", "model.layers=4",
            "model.mlp={type='poison', at='blocks.1.mlp', in='" + in + "'}", "checkpoint.every=1"};
  }
};

TEST_F(Divergence, NamesTheStepAndTheLayerWhereItBegan_Plain) {
  const std::vector<Words> layouts{{},
                                   two_by_two_by_two + Words{"train.micro_batch=1"},
                                   {"--ranks", "4", "parallel={pipeline=2, sharding='zero3'}",
                                    "run.device=deferred", "train.recompute=full", "run.precision=bf16"}};
  for (const Words& layout : layouts) {
    for (const std::string in : {"forward", "backward", "loss"}) {
      const std::string pass = in == "loss" ? "forward" : in;
      EXPECT_TRUE(
          ends(run(poisoned(in) + layout), 1,
               {"step 1: the run has diverged", "it began in blocks.1.mlp, in the " + pass + " pass"}));
      EXPECT_TRUE(checkpoints().empty());
    }
  }
}

TEST_F(Divergence, ThatBeganAsMinusInfinityIsTracedBackToIt) {
  for (const Words& layout : {Words{}, Words{"--ranks", "2", "parallel.tensor=2"}})
    EXPECT_TRUE(
        ends(run(poisoned("negative") + layout), 1, {"it began in blocks.1.mlp, in the forward pass"}));
}

TEST_F(Divergence, OfTheLossAloneChangesNoWeight) {
  TestRun run(config, folder.path(), poisoned("loss"));
  const Tensors before = run.weights();
  for (const auto& [path, gradient] : run.gradients())
    ASSERT_TRUE(std::ranges::all_of(gradient, [](double value) { return std::isfinite(value); })) << path;
  M3D_EXPECT_ERROR(run.step(), core::Error, "step 1: the run has diverged");
  EXPECT_TRUE(run.weights() == before);
}

TEST_F(Divergence, OfTheUpdateItselfIsNeverSaved_Threads) {
  ASSERT_TRUE(ends(run({"--until", "2"}), 0));
  const Words overflow{"optimizer.lr=1e39", "eval.every=0", "--ranks", "2"};
  EXPECT_TRUE(ends(run(overflow), 1,
                   {"step 4: the run has diverged", "not finite in fp32 after the update of step 3"}));
  for (const Words& saving : {Words{"checkpoint.every=1"}, Words{"--until", "3"}})
    EXPECT_TRUE(
        ends(run(overflow + saving), 1, {"step 3 was not saved", "diverged: the update left weights/"}));
  EXPECT_EQ(checkpoints(), std::set<std::string>{"step-2"});
  EXPECT_TRUE(ends(run(), 0, {"resuming after step 2"}));
}

}  // namespace
}  // namespace m3d::test
