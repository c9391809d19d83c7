// The cublas provider on the emulator and the stand-in for cuBLASLt, through the checks of the CPU's kernels.
#include <gtest/gtest.h>
#include <m3d/joined_ops.h>

#include "tests/cuda/kernel_bench.hpp"
#include "tests/cuda/libraries/stand_in/cublas_lt.hpp"

namespace m3d::test {
namespace {

using stand_in::cublas_use;

std::vector<Family> its_families() {
  std::vector<Family> all = families();
  std::erase_if(all, [](const Family& family) {
    return !family.name.starts_with("linear") && !family.name.starts_with("attention") &&
           !family.name.starts_with("cross_entropy");
  });
  return all;
}

/// It takes these only in 16 bits.
bool has_gelu(const Family& family) { return family.name.starts_with("linear_gelu"); }

class CublasKernel : public testing::TestWithParam<Family> {
 protected:
  KernelBench bench;
};

TEST_P(CublasKernel, MatchesTheReferenceInEveryPrecision) {
  if (!has_gelu(GetParam())) {
    EXPECT_EQ(bench.check("cublas", GetParam(), M3D_FP32), "") << "in fp32";
  }
  if (GetParam().fp32_only) return;
  EXPECT_EQ(bench.check("cublas", GetParam(), M3D_BF16), "") << "in bf16";
  EXPECT_EQ(bench.check("cublas", GetParam(), M3D_FP16), "") << "in fp16";
}

class ChunkedCublasKernel : public CublasKernel {};

TEST_P(ChunkedCublasKernel, MatchesTheReference) {
  const Target target = bench.on_gpu("cublas", {{"scratch_mb", 0.02}});
  const int first = GetParam().fp32_only && !exhaustive() ? 2 : 0;  // The first two are slow.
  EXPECT_EQ(check_family(target, bench.on_cpu("reference"), GetParam(),
                         has_gelu(GetParam()) ? M3D_BF16 : M3D_FP32, first, exhaustive() ? 100 : 3)
                .problem,
            "");
}

// Attention's many cases are slow on the emulator. In chunks, the sanitizers see the same kernels.
INSTANTIATE_TEST_SUITE_P(Cublas, CublasKernel, testing::ValuesIn(its_families()), [](const auto& family) {
  return family.param.name + (family.param.name.starts_with("attention") ? "_Plain" : "");
});
INSTANTIATE_TEST_SUITE_P(Cublas, ChunkedCublasKernel, testing::ValuesIn(its_families()),
                         [](const auto& family) { return family.param.name; });

Port filled(const Shape& shape, double value) { return {shape, {value}}; }

TEST(Cublas, KeepsAnOddVocabularyOnTheFastestKernels) {
  const KernelBench bench;
  const Target target = bench.on_gpu("cublas");
  const Port x = filled({3, 8}, 1);
  const Port w = filled({50257, 8}, 1);
  const Port y = filled({3, 50257}, 1);
  const Port dw = filled(w.shape, 0).wide().in_place();
  const std::vector<Case> cases{
      {M3D_OP_LINEAR_CROSS_ENTROPY_GRAD,
       {filled({3}, 1).wide(), x, w, std::nullopt, filled({3}, 7).as(M3D_INT32), dw},
       {Port{x.shape}, Port{{3}}.wide()}},
      {M3D_OP_LINEAR, {x, w, filled({50257}, 1)}, {Port{y.shape}}},
      {M3D_OP_LINEAR_INPUT_GRAD, {y, w}, {Port{x.shape}}},
      {M3D_OP_LINEAR_WEIGHT_GRAD, {y, x, dw}}};
  for (const Case& spec : cases) {
    const stand_in::CublasUse before = cublas_use();
    run(target, spec, {.dtype = M3D_BF16});
    const uint64_t products = spec.op == std::string_view(M3D_OP_LINEAR_CROSS_ENTROPY_GRAD) ? 3 : 1;
    EXPECT_EQ(cublas_use().flops - before.flops, products * 2 * 3 * 8 * 50257) << spec.op;
    EXPECT_EQ(cublas_use().aligned_flops - before.aligned_flops, products * 2 * 3 * 8 * 50240) << spec.op;
  }
}

TEST(Cublas, ChoosesItsAlgorithmsOnceForEachShape) {
  const KernelBench bench;
  const Target target = bench.on_gpu("cublas");
  const Case spec{M3D_OP_LINEAR, {filled({5, 40}, 1), filled({7, 40}, 1)}, {Port{{5, 7}}}};
  const uint64_t before = cublas_use().heuristics;
  Node first(target, spec);
  const uint64_t prepared = cublas_use().heuristics;
  EXPECT_GT(prepared, before);
  Node second(target, spec, {.shifted = true});
  first.launch();
  second.launch();
  EXPECT_EQ(cublas_use().heuristics, prepared);
  EXPECT_EQ(second.results(), Results{Values(35, 40)});
}

TEST(Cublas, SumsTheBiasGradientInTheProductOrElseAfterIt) {
  const Case spec{M3D_OP_LINEAR_WEIGHT_GRAD,
                  {filled({5, 8}, 2), filled({5, 16}, 3), filled({8, 16}, 1).wide().in_place(),
                   filled({8}, 7).wide().in_place()}};
  for (const bool offered : {false, true}) {
    stand_in::offer_epilogues(offered);
    const KernelBench bench;
    const uint64_t before = cublas_use().summing_products;
    EXPECT_EQ(run(bench.on_gpu("cublas"), spec, {.dtype = M3D_BF16}),
              (Results{Values(128, 31), Values(8, 17)}));
    EXPECT_EQ(cublas_use().summing_products - before, offered ? 1U : 0U);
  }
}

TEST(Cublas, SumsJoinedBiasGradientsWithOrWithoutTheEpilogue) {
  const auto total = [](const Shape& shape, Place place) {
    return filled(shape, 1).wide().in_place().placed(place);
  };
  const Case spec{M3D_OP_LINEAR_JOINED_WEIGHT_GRAD,
                  {filled({5, 8}, 2), filled({5, 16}, 4).placed(Place::beside), filled({5, 3}, 3),
                   total({8, 3}, Place::apart), total({16, 3}, Place::after), total({8}, Place::apart),
                   total({16}, Place::apart)},
                  {},
                  {{"parts", 2}}};
  for (const bool offered : {false, true}) {
    stand_in::offer_epilogues(offered);
    const KernelBench bench;
    for (const bool adjoined : {false, true}) {
      const uint64_t before = cublas_use().products;
      EXPECT_EQ(run(bench.on_gpu("cublas"), spec, {.dtype = M3D_BF16, .adjoined = adjoined}),
                (Results{Values(24, 31), Values(48, 61), Values(8, 11), Values(16, 21)}));
      EXPECT_EQ(cublas_use().products - before, adjoined ? 1U : 2U);
    }
  }
}

TEST(Cublas, RoundsOperandsOnlyWithTf32) {
  const KernelBench bench;
  const Case spec{M3D_OP_LINEAR, {filled({1, 1}, 1 + 0x1p-12), filled({1, 1}, 1)}, {Port{{1, 1}}}};
  EXPECT_EQ(run(bench.on_gpu("cublas"), spec), Results{{1 + 0x1p-12}});
  EXPECT_EQ(run(bench.on_gpu("cublas", {{"tf32", true}}), spec), Results{{1}});
}

}  // namespace
}  // namespace m3d::test
