// The kernels together, in the graph of a BERT with counted rows, dropout, ALiBi and scaled heads.
#include <gtest/gtest.h>

#include <cmath>
#include <m3d/random.hpp>
#include <set>

#include "core/train/setup.hpp"
#include "tests/support/files.hpp"
#include "tests/support/run.hpp"

namespace m3d::test {
namespace {

class KernelsInAGraph : public testing::Test {
 protected:
  KernelsInAGraph() {
    folder_.write("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n.\nred\ngreen\nblue\ngrey\n");
    const std::array<std::string, 4> words{" red", " green", " blue", " grey"};
    std::string text;
    for (uint64_t i = 0; i < 3000; ++i) {
      text += (i % 10 == 0 ? " Red" : words.at(random_bits(1, i) % words.size())) + (i % 10 == 9 ? "." : "");
    }
    folder_.write("text.txt", text);
  }

  TestRun start(const std::vector<std::string>& assignments) const {
    return {R"(
      tokenizer = { type = "wordpiece", path = "vocab.txt" }
      data = { type = "text", path = "text.txt", seq_len = 70, split = [1, 0, 0], short_probability = 0.5 }
      train = { steps = 1, batch = 3, micro_batch = 2 }
      run = { threads = 2, precision = "fp32" }
      [model]
      type = "bert"
      layers = 2
      hidden = 24
      heads = 3
      init_std = 0.2
      position = "alibi"
      headscale = true
      hidden_dropout = 0.1
      attention_dropout = 0.2
    )",
            folder_.path(), assignments};
  }

 private:
  TempDir folder_;
};

double relative_distance(const Tensors& actual, const Tensors& expected) {
  double errors = 0;
  double sizes = 0;
  for (const auto& [path, values] : expected) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      errors += std::pow(actual.at(path).at(i) - values[i], 2);
      sizes += values[i] * values[i];
    }
  }
  return std::sqrt(errors / sizes);
}

TEST_F(KernelsInAGraph, EveryPrecisionAndMicroBatchGivesTheGradientOfFp64) {
  const Tensors exact = start({"run.precision=fp64"}).gradients();
  for (const std::string size : {"1", "3"}) {
    EXPECT_LT(relative_distance(start({"train.micro_batch=" + size}).gradients(), exact), 1e-5) << size;
  }
  // Ten times each type's rounding error. Another mask would be much further off.
  EXPECT_LT(relative_distance(start({"run.precision=bf16"}).gradients(), exact), 10 * 0x1p-8);
  EXPECT_LT(relative_distance(start({"run.precision=fp16"}).gradients(), exact), 10 * 0x1p-11);
  for (const std::string dropout : {"model.hidden_dropout=0", "model.attention_dropout=0"}) {
    EXPECT_GT(relative_distance(start({dropout}).gradients(), exact), 0.1) << dropout;
  }
}

TEST_F(KernelsInAGraph, RecomputationDrawsTheSameMasks) {
  const Tensors stored = start({}).gradients();
  EXPECT_TRUE(start({"train.recompute=selective"}).gradients() == stored);
  EXPECT_TRUE(start({"train.recompute=full"}).gradients() == stored);
}

TEST_F(KernelsInAGraph, OnlyListsOfRowsAreLeftToTheReference) {
  TestRun run = start({"run.precision=bf16"});
  std::set<std::string> ops;
  for (const auto& launch : run.setup().plan->train.chunks[0]->launches()) {
    if (launch->choice.provider->spec().name == "reference") ops.insert(launch->call.op);
  }
  EXPECT_EQ(ops, (std::set<std::string>{"count_targets", "first_rows", "list_targets"}));
}

}  // namespace
}  // namespace m3d::test
