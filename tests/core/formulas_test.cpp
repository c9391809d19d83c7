// The SDK's random numbers and float maths, and the thread pool.

#include <gtest/gtest.h>

#include <latch>
#include <m3d/math.hpp>
#include <m3d/parameter.hpp>
#include <m3d/support/os/thread_pool.hpp>
#include <set>

namespace m3d::test {
namespace {

TEST(Random, PhiloxGivesTheKnownAnswersOfItsAuthors) {
  using Words = std::array<uint32_t, 4>;
  EXPECT_EQ(philox(0, 0, 0), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(philox(0x299f31d0a4093822, 0x85a308d3243f6a88, 0x0370734413198a2e),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(Random, APermutationVisitsEachIndexOnce) {
  for (const uint64_t count : {1, 2, 3, 17, 256, 1000}) {
    std::set<uint64_t> seen;
    for (uint64_t i = 0; i < count; ++i) seen.insert(permute(9, i, count));
    EXPECT_EQ(seen.size(), count);
    EXPECT_EQ(*seen.rbegin(), count - 1);
  }
}

TEST(Random, AShardOfAWeightStartsAsThatPartOfTheWhole) {
  std::vector<double> whole(30);
  std::vector<double> shard(11);
  normal(0.02)(7, 0, whole);
  normal(0.02)(7, 13, shard);
  EXPECT_TRUE(std::equal(shard.begin(), shard.end(), whole.begin() + 13));
}

TEST(Math, FloatFormsFollowTheCLibrary) {
  for (int i = -8600; i <= 8700; ++i) {
    const float x = static_cast<float>(i) / 100;
    EXPECT_NEAR(m3d::exp(x) / std::exp(double{x}), 1, 2.4e-7) << x;
    EXPECT_NEAR(m3d::tanh(x), std::tanh(double{x}), 3e-7) << x;
    EXPECT_NEAR(m3d::erf(x), std::erf(double{x}), 1e-6) << x;
  }
  EXPECT_TRUE(std::isnan(m3d::exp(std::nanf(""))));
}

TEST(Math, DerivativesFollowTheChainRule) {
  const Dual<double> x(0.7, 3);
  EXPECT_DOUBLE_EQ(m3d::sqrt(x * x).slope, 3);
  EXPECT_DOUBLE_EQ(m3d::log(m3d::exp(x)).slope, 3);
  EXPECT_DOUBLE_EQ((m3d::sin(x) / m3d::cos(x)).value, std::tan(0.7));
  EXPECT_DOUBLE_EQ((m3d::sin(x) / m3d::cos(x)).slope, 3 * (1 + std::tan(0.7) * std::tan(0.7)));
}

TEST(Math, DerivativesStayFiniteFarOut) {
  for (const float x : {-1e30F, -100.F, 100.F, 1e30F}) {
    EXPECT_EQ(sigmoid(Dual<float>(x, 1)).slope, 0);
    EXPECT_EQ(sigmoid(Dual<float>(x, 1)).value, x > 0 ? 1 : 0);
    EXPECT_EQ(normal_cdf(Dual<float>(x, 1)).slope, 0);
  }
}

TEST(ThreadPool, StartsEachWorkerOnItsOwnRunOfIndices) {
  struct Work {
    std::array<int64_t, 3> first{-1, -1, -1};
    std::latch all_joined{3};
  } work;
  os::ThreadPool(3).parallel_for(
      10,
      [](void* argument, int64_t index, int32_t worker) {
        Work& shared = *static_cast<Work*>(argument);
        if (shared.first.at(worker) >= 0) return;
        shared.first.at(worker) = index;
        shared.all_joined.arrive_and_wait();
      },
      &work);
  EXPECT_EQ(work.first, (std::array<int64_t, 3>{0, 4, 7}));
}

TEST(ThreadPool, RunsEachIndexOnceEvenWhenNested) {
  struct Work {
    os::ThreadPool pool{4};
    std::array<std::atomic<int>, 7> runs{};
  } work;
  constexpr int rounds = 2000;
  for (int round = 0; round < rounds; ++round) {
    work.pool.parallel_for(
        3,
        [](void* outer, int64_t /*index*/, int32_t /*worker*/) {
          static_cast<Work*>(outer)->pool.parallel_for(
              7,
              [](void* inner, int64_t index, int32_t /*worker*/) {
                ++static_cast<Work*>(inner)->runs.at(index);
              },
              outer);
        },
        &work);
  }
  for (const std::atomic<int>& runs : work.runs) EXPECT_EQ(runs, 3 * rounds);
}

}  // namespace
}  // namespace m3d::test
