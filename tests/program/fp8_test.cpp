// `run.precision = "fp8"`, which a CPU imitates.
#include "tests/program/project.hpp"

namespace m3d::test {
namespace {

using Fp8 = Project;

// A rounding can steer one run of so small a model by a percent, even between fp32 and bf16, so this takes
// three.
TEST_F(Fp8, EndsFiveHundredStepsWithinOnePercentOfBf16_Plain) {
  M3D_NEEDS_TEST_DATA();
  const auto final_loss = [&](const std::string& precision) {
    double sum = 0;
    for (const std::string seed : {"1", "2", "3"}) {
      const std::string run = precision + seed;
      const Outcome outcome =
          m3d("run",
              {"run.device=cpu", "run.precision=" + precision, "run.seed=" + seed, "run.threads=1",
               "run.dir=" + run, "data.path=" + data_file("text/shakespeare.txt").string(), "model.hidden=32",
               "data.seq_len=32", "train.batch=8", "train.steps=500", "optimizer.lr=3e-3", "eval.every=0"});
      EXPECT_TRUE(ends(outcome, 0));
      EXPECT_EQ(outcome.err.find("only imitates fp8") != std::string::npos, precision == "fp8");
      const Words losses = metric("loss", run);
      for (std::size_t step = 450; step < 500; ++step) sum += std::stod(losses.at(step));
    }
    return sum / 150;
  };
  const double in_bf16 = final_loss("bf16");
  const double in_fp8 = final_loss("fp8");
  std::printf("the last 50 steps: %.4f in bf16, and %.4f in fp8\n", in_bf16, in_fp8);
  EXPECT_LT(in_bf16, 3);  // It starts at 5.5.
  EXPECT_NE(in_fp8, in_bf16);
  EXPECT_NEAR(in_fp8 / in_bf16, 1, 0.01);
}

}  // namespace
}  // namespace m3d::test
