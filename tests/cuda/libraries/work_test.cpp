// The launches that the GPT-2 recipes make on a GPU, as planned on the stand-ins.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/cuda/emulated.hpp"
#include "tests/support/program.hpp"

namespace m3d::test {
namespace {

using Launches = std::map<std::string, int64_t>;

nlohmann::json plan_of(const std::string& recipe, const std::vector<std::string>& assignments) {
  const EmulatedGpu emulated;
  const Variable memory("M3D_STAND_IN_MEMORY", "85e9");
  const TempDir folder;
  Invocation plan{{"plan", source_dir() / "configs" / recipe, "--json", "--set", "model.layers=3", "--set",
                   "train.batch=8"},
                  folder.path()};
  for (const std::string& assignment : assignments)
    plan.arguments.insert(plan.arguments.end(), {"--set", assignment});
  return nlohmann::json::parse(run_m3d(plan).out);
}

/// By op, for one micro-batch and the update, with three layers.
Launches launches(const std::string& recipe, const std::vector<std::string>& assignments = {}) {
  const nlohmann::json plan = plan_of(recipe, assignments);
  Launches all;
  for (const nlohmann::json& use : plan.at("kernels")) {
    if (use.at("launches") != 0) all[use.at("op")] += use.at("launches").get<int64_t>();
  }
  return all;
}

/// Adds what both recipes have. The `sum`s are of the losses, all gradients and the losses' total, and each
/// `clear` of a scalar.
Launches with_the_rest(Launches own) {
  own.insert({{"embedding_add_norm", 1},
              {"linear_cross_entropy_grad", 1},
              {"full", 1},
              {"attention_grad", 3},
              {"linear_gelu_grad", 3},
              {"linear_input_grad", 3 * 2},
              {"linear_weight_grad", 3 * 3},
              {"linear_joined_input_grad", 3},
              {"linear_joined_weight_grad", 3},
              {"embedding_grad", 2},
              {"sum", 3},
              {"clear", 2},
              {"clip_scale", 2},
              {"adamw", 1}});
  return own;
}

TEST(GpuWork, Gpt2HasNoPassForAnAdditionOrAnActivation) {
  EXPECT_EQ(launches("gpt2-124m.toml"), with_the_rest({{"norm", 3 * 2},
                                                       {"linear_joined", 3},
                                                       {"attention", 3},
                                                       {"linear_add", 3 * 2},
                                                       {"linear_gelu", 3},
                                                       {"norm_grad", 3 * 2 + 1}}));
}

// A recomputed block starts from its input and stops before its last product.
TEST(GpuWork, Gpt2WithDropoutAndRecomputationDropsInsideItsNorms) {
  EXPECT_EQ(launches("gpt2-1.5b.toml"), with_the_rest({{"add_norm", 3 * 2 + 3},
                                                       {"norm", 3},
                                                       {"linear", 3 * 2 + 3},
                                                       {"linear_joined", 3 * 2},
                                                       {"attention", 3 * 2},
                                                       {"linear_gelu", 3 * 2},
                                                       {"norm_grad_dropout", 3 * 2 + 1}}));
}

TEST(GpuWork, LlamaJoinsItsProductsAndHasNoPassForItsGate) {
  const Launches all = launches("llama-135m.toml");
  EXPECT_THAT(all, testing::IsSupersetOf(Launches{{"linear_joined", 3},
                                                  {"m3d_linear_swiglu", 3},
                                                  {"m3d_linear_swiglu_grad", 3},
                                                  {"linear_joined_input_grad", 6},
                                                  {"linear_joined_weight_grad", 6}}));
  for (const char* op : {"linear", "activation", "activation_grad"}) EXPECT_FALSE(all.contains(op)) << op;
}

TEST(GpuWork, RopeTurnsJoinedQueriesAndKeysWhereTheyLie) {
  const auto bytes = [](const std::string& position) {
    return plan_of("llama-135m.toml", {"model.position=" + position})["ranks"][0]["activations_bytes"]
        .get<int64_t>();
  };
  // A copy of one layer's queries alone would take 19 MB.
  EXPECT_LT(bytes("rope") - bytes("none"), 8 * 2048 * 576 * 2);
}

// Each block has seven matrices, of four shapes.
TEST(GpuWork, MuonIteratesOnAllMatricesOfAShapeAtOnce) {
  EXPECT_EQ(launches("llama-135m.toml", {"optimizer.type=muon"}).at("m3d_orthogonalize"), 4);
}

TEST(GpuWork, ExpertsCostTheirModelFlops) {
  if (!std::filesystem::exists(emulated_plugins() + "/kernels/cutlass"))
    GTEST_SKIP() << "cutlass was not built";
  const auto ratio = [](const std::string& precision) {
    const nlohmann::json plan =
        plan_of("moe-small.toml", {"model.vocab=256", "model.mlp.experts=64", "run.precision=" + precision});
    double planned = 0;
    for (const nlohmann::json& use : plan.at("kernels")) planned += use.at("flops").get<double>();
    return planned / plan.at("flops_per_step").get<double>();
  };
  EXPECT_NEAR(ratio("bf16"), 1, 0.1);
  EXPECT_GT(ratio("fp32"), 10);  // There is no grouped product for that.
}

TEST(GpuWork, TheActivationRunsAloneIfCublasIsToldSo) {
  EXPECT_THAT(launches("gpt2-124m.toml", {"kernels.prefer=[{type='cublas', gelu=false}]"}),
              testing::IsSupersetOf(Launches{{"activation", 3}, {"activation_grad", 3}, {"linear_add", 6}}));
}

}  // namespace
}  // namespace m3d::test
