// Which numbers of tensor ranks a transformer accepts.
#include <gtest/gtest.h>
#include <m3d/layer.h>

#include "core/registry/host.hpp"
#include "tests/support/host.hpp"

namespace m3d::test {
namespace {

/// Why a model with these heads is refused, or nothing.
std::string refusal(int64_t heads, int64_t kv_heads, int64_t tensor) {
  const TestHost host(
      concat("[model]\nheads = ", heads, "\nkv_heads = ", kv_heads,
             "\nlayers = 1\nhidden = 24\nvocab = 16\n[data]\nseq_len = 4\n[parallel]\ntensor = ", tensor));
  try {
    host.context().create(M3D_LAYER_KIND, host.context()["model"]);
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), M3D_BAD_INPUT);
    return error.what();
  }
  return "";
}

TEST(TensorRanks, TakeWholeHeadsOrAreRefusedWithTheNearestThatWould) {
  EXPECT_EQ(refusal(12, 12, 4), "");
  EXPECT_EQ(refusal(12, 6, 3), "");
  EXPECT_EQ(refusal(12, 1, 4), "");
  EXPECT_EQ(
      refusal(12, 1, 8),
      "train.toml:2: model.heads (12) must be divisible by parallel.tensor (8); try tensor = 4, 6 or 12");
  EXPECT_EQ(
      refusal(12, 4, 8),
      "train.toml:2: model.heads (12) must be divisible by parallel.tensor (8); try tensor = 1, 2 or 4");
  EXPECT_EQ(
      refusal(12, 6, 4),
      "train.toml:3: model.kv_heads (6) must be divisible by parallel.tensor (4); try tensor = 2, 3 or 6");
}

}  // namespace
}  // namespace m3d::test
