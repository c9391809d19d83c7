// What a run from trained weights does by default, and what it tells of its start.

#include "tests/checkpoint/runs.hpp"

namespace m3d::test {
namespace {

class FineTuning : public Project {
 protected:
  FineTuning() { EXPECT_TRUE(ends(m3d("run", {"run.dir=base", "optimizer.lr=0.02", "train.steps=30"}), 0)); }

  /// Goes on with the run in runs/train, or begins it.
  Outcome tune(const Words& words = {}) const {
    return m3d("run", Words{"model.from=base", "train.steps=20", "schedule=constant"} + words);
  }
  Outcome tune_anew(const Words& words = {}) const {
    std::filesystem::remove_all(folder / "runs");
    return tune(words);
  }
  double rate_of_step(std::size_t step) const { return std::stod(metric("lr").at(step - 1)); }
};

TEST_F(FineTuning, GetsARateAndAWarmUpThatSuitWhatIsTrained) {
  const std::vector<std::pair<Words, double>> cases{{{}, 1e-5},
                                                    {{"model.linear=lora"}, 2e-4},
                                                    {{"optimizer=lion"}, 2e-6},
                                                    {{"optimizer=sgd", "model.linear=lora"}, 1e-2}};
  for (const auto& [words, rate] : cases) {
    ASSERT_TRUE(ends(tune_anew(words), 0, {"schedule.warmup_steps = 2, for fine-tuning"}));
    EXPECT_DOUBLE_EQ(rate_of_step(1), rate / 2);
    EXPECT_DOUBLE_EQ(rate_of_step(2), rate);
  }
}

TEST_F(FineTuning, TheUsersOwnKeysWin) {
  EXPECT_EQ(tune({"optimizer.lr=3e-4"}).err.find("for fine-tuning"), std::string::npos);
  EXPECT_DOUBLE_EQ(rate_of_step(1), 3e-4);
  const std::vector<std::pair<const char*, double>> first_rates{
      {"schedule={type='constant', warmup_steps=0}", 1e-5},
      {"schedule={type='constant', warmup_tokens=480}", 1e-6},
      {"schedule={type='cosine', decay_steps=1}", 1e-5},
      {"schedule={type='cosine', min_lr=1e-4}", 1e-4 / 2}};
  for (const auto& [schedule, rate] : first_rates) {
    ASSERT_TRUE(ends(tune_anew({schedule}), 0));
    EXPECT_DOUBLE_EQ(rate_of_step(1), rate) << schedule;
  }
}

TEST_F(FineTuning, ARunFromScratchKeepsTheUsualRate) {
  ASSERT_TRUE(ends(m3d("run"), 0));
  EXPECT_DOUBLE_EQ(rate_of_step(1), 3e-4);
}

// The checkpoint of a config that had no optimizer.lr under an earlier default looks the same.
TEST_F(FineTuning, AResumedRunKeepsTheRateThatItBeganWith) {
  ASSERT_TRUE(ends(tune({"optimizer.lr=3e-4", "train.steps=40", "--until", "1"}), 0));
  ASSERT_TRUE(ends(tune({"train.steps=40", "--until", "2"}), 0, {"as in the checkpoint"}));
  EXPECT_DOUBLE_EQ(rate_of_step(2), 3e-4);

  ASSERT_TRUE(ends(tune_anew({"train.steps=40", "--until", "1"}), 0));
  for (const std::size_t step : {2, 3}) {  // Longer, and without its source.
    ASSERT_TRUE(ends(m3d("run", {"schedule=constant", "model.ffn_hidden=64", "train.steps=90", "--until",
                                 std::to_string(step)}),
                     0));
    EXPECT_DOUBLE_EQ(rate_of_step(step), 1e-5 * static_cast<double>(step) / 4);
  }
}

TEST_F(FineTuning, ValidatesTheSourceBeforeTheFirstUpdate) {
  ASSERT_TRUE(ends(tune({"optimizer.lr=0.01"}), 0, {"validation loss before training"}));
  EXPECT_EQ(metric("valid_loss_start"), metric("valid_loss", "base"));
  std::string first_line;
  std::getline(std::istringstream(read_file(folder / "runs/train/metrics.jsonl")), first_line);
  EXPECT_NE(first_line.find("valid_loss_start"), std::string::npos);
}

TEST_F(FineTuning, TheFirstValidationChangesNoBitOfTraining) {
  const Words split{"--ranks", "8", "parallel={tensor=2, pipeline=2, sequence=true}",
                    "parallel.sharding={type='zero3', keep_below=0}"};
  for (const Words& layout : {Words{}, split}) {
    const Words keys = Words{"train.steps=3", "model.hidden_dropout=0.1", "optimizer.lr=0.01"} + layout;
    ASSERT_TRUE(ends(tune_anew(keys + Words{"eval.every=0"}), 0));
    const Words losses = metric("loss");
    const Words norms = metric("grad_norm");
    EXPECT_EQ(metric("valid_loss_start").size(), 0U);
    ASSERT_TRUE(ends(tune_anew(keys), 0));
    EXPECT_EQ(metric("valid_loss_start").size(), 1U);
    EXPECT_EQ(metric("loss"), losses);
    EXPECT_EQ(metric("grad_norm"), norms);
  }
}

TEST_F(FineTuning, SaysAtTheEndIfTheModelGotWorseEvenAfterAResume) {
  const std::string warning = "the model got worse";
  const Words ruinous{"optimizer.lr=3", "train.steps=4"};
  EXPECT_EQ(tune({"optimizer.lr=1e-3"}).err.find(warning), std::string::npos);
  EXPECT_TRUE(ends(tune_anew(ruinous), 0, {warning}));
  EXPECT_EQ(tune_anew(ruinous + Words{"--until", "1"}).err.find(warning), std::string::npos);
  EXPECT_EQ(tune(ruinous + Words{"--until", "2"}).err.find(warning), std::string::npos);
  const Outcome resumed = tune(ruinous);
  EXPECT_TRUE(ends(resumed, 0, {warning}));
  EXPECT_EQ(resumed.err.find("changed:"), std::string::npos) << resumed.err;
  // Losses on other samples cannot be compared.
  EXPECT_EQ(tune(ruinous + Words{"train.steps=5", "data.seq_len=8"}).err.find(warning), std::string::npos);
}

TEST_F(FineTuning, ShowsEpochs) {
  folder.write("corpus.txt", std::string(8 * 12 + 1, 'a'));  // Eight samples, and a batch has four.
  EXPECT_TRUE(ends(tune({"data.split=[1, 0, 0]", "train.steps=3"}), 0, {"epoch 0.50", "epoch 1.50"}));
  EXPECT_EQ(metric("epoch"), (Words{"0.5", "1", "1.5"}));
}

}  // namespace
}  // namespace m3d::test
