// Products that are chosen by timing, on a stand-in in which one algorithm is quicker than the rest.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "core/train/ranks.hpp"
#include "tests/cuda/emulated.hpp"
#include "tests/cuda/libraries/stand_in/cublas_lt.hpp"
#include "tests/parallel/job.hpp"

namespace m3d::test {
namespace {

class Tuning : public Job {
 protected:
  void TearDown() override { stand_in::make_fastest(0); }

  /// The algorithm of a step's last product, which is a weight's gradient.
  int algorithm_of(const std::string& run, int fastest, const Keys& keys = {}, int ranks = 1) const {
    stand_in::make_fastest(fastest);
    const Keys all{"run.device=cuda",
                   "run.precision=bf16",
                   "model.layers=1",
                   "model.hidden=16",
                   "model.bias=false",
                   "eval.every=0",
                   "kernels.prefer=[{type='cublas', tune_from_gflop=0}]",
                   "run.dir=" + (folder / run).string()};
    start(ranks, all + keys, [](const core::Rank& rank) {
      rank.trainer.begin(INT64_MAX);
      rank.trainer.step();
    });
    return stand_in::cublas_use().last_algorithm;
  }
  nlohmann::json choices_of(const std::string& run) const {
    return nlohmann::json::parse(read_file(folder / run / "tuning.json"));
  }
  void empty_cache() const { std::filesystem::remove_all(folder / "cache"); }

  EmulatedGpu emulated;
  Variable cache{"M3D_CACHE", folder / "cache"};
};

TEST_F(Tuning, TakesTheFastestAndKeepsItForTheRun) {
  EXPECT_EQ(algorithm_of("first", 2), 2);
  empty_cache();
  EXPECT_EQ(algorithm_of("first", 1), 2);
  EXPECT_EQ(algorithm_of("second", 1), 1);
}

TEST_F(Tuning, AnotherRunOnTheMachineChoosesAlike) {
  EXPECT_EQ(algorithm_of("first", 2), 2);
  EXPECT_EQ(algorithm_of("second", 1), 2);
  EXPECT_EQ(choices_of("first"), choices_of("second"));
}

TEST_F(Tuning, NeedsNoCache) {
  folder.write("cache", "a file in the folder's place");
  EXPECT_EQ(algorithm_of("run", 2), 2);
}

TEST_F(Tuning, TakesTheFirstAlgorithmIfOffOrForSmallProducts) {
  EXPECT_EQ(algorithm_of("off", 2, {"kernels.prefer=[{type='cublas', tune=false, tune_from_gflop=0}]"}), 0);
  EXPECT_EQ(algorithm_of("small", 2, {"kernels.prefer=[]"}), 0);
}

TEST_F(Tuning, TriesEachEpilogueOnAndOff) {
  algorithm_of("run", 1, {"model.bias=true", "model.activation=gelu_tanh", "model.ffn_hidden=24"});
  std::set<std::string> algorithms;
  const nlohmann::json choices = choices_of("run");
  for (const auto& [key, choice] : choices.items()) algorithms.insert(key.substr(key.rfind(' ') + 1));
  // Hopper's own, cuBLASLt's with the epilogue, and cuBLASLt's without: plain, with the bias's gradient, and
  // with GELU.
  EXPECT_THAT(algorithms, testing::ElementsAre("0+3+0", "0+3+3", "1+3+3"));
}

TEST_F(Tuning, RefusesADamagedFileByName) {
  folder.write("run/tuning.json", "{\"cublas: ");
  EXPECT_THAT([&] { algorithm_of("run", 0); },
              testing::ThrowsMessage<std::exception>(testing::HasSubstr("tuning.json is damaged")));
}

TEST_F(Tuning, StoresTheChoicesOfEveryStage) {
  algorithm_of("alone", 2, {"model.layers=2", "train.micro_batch=1"});
  algorithm_of("stages", 2, {"model.layers=2", "train.micro_batch=1", "parallel.pipeline=2"}, 2);
  EXPECT_EQ(choices_of("alone"), choices_of("stages"));
}

}  // namespace
}  // namespace m3d::test
