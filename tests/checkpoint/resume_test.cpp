// Saving a run and continuing it.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/inotify.h>

#include "tests/checkpoint/runs.hpp"

namespace m3d::test {
namespace {

class Checkpoint : public Runs {
 protected:
  void expect_ten_and_ten_are_twenty(const Words& layout) const {
    const std::string sources =
        "data.sources=[{path='a.txt', weight=0.7}, {path='b.txt', weight=0.2}, {path='a.txt', weight=0.2}]";
    const Words keys = layout + Words{"model.hidden_dropout=0.1",
                                      "model.attention_dropout=0.1",
                                      "run.precision=fp16",
                                      "train={steps=20, batch=5, loss_scale={initial=2e6, window=3}}",
                                      "checkpoint.every=4",
                                      "eval={every=7, batches=1}",
                                      "curriculum={min=4, steps=14, multiple=2}",
                                      "data={type='blend', seq_len=12}",
                                      sources};
    folder.write("train.toml", "model = { layers = 2, hidden = 16, heads = 2 }");
    ASSERT_TRUE(ends(run(keys + Words{"run.dir=whole"}), 0));
    ASSERT_FALSE(metric("skipped", "whole").empty());
    ASSERT_TRUE(ends(run(keys + Words{"--until", "10"}), 0));
    const Outcome resumed = run(keys);
    EXPECT_TRUE(ends(resumed, 0, {"resuming after step 10"}));
    EXPECT_EQ(resumed.err.find("changed"), std::string::npos) << resumed.err;
    expect_unbroken(20);
    EXPECT_TRUE(ends(run(keys), 0, {"the run finished at step 20"}));
  }
};

TEST_F(Checkpoint, AStoppedRunContinuesBitForBit) { expect_ten_and_ten_are_twenty({}); }

TEST_F(Checkpoint, AStoppedRunContinuesBitForBitOnEightRanks_Threads) {
  expect_ten_and_ten_are_twenty(two_by_two_by_two);
}

TEST_F(Checkpoint, AStoppedRunContinuesBitForBitOnAnAsynchronousDevice_Threads) {
  expect_ten_and_ten_are_twenty(
      {"--ranks", "2", "parallel.sharding=zero3", "run.device=deferred",
       "plugins.paths=['" + (build_dir() / "tests/parallel/deferred").string() + "']"});
}

TEST_F(Checkpoint, ALayerGetsItsOwnStateBack) {
  const Words keys{"model.mlp={type='unaware', habit='state'}",
                   "plugins.paths=['" + (build_dir() / "tests/parallel/unaware").string() + "']"};
  ASSERT_TRUE(ends(run(keys + Words{"run.dir=whole"}), 0));
  ASSERT_TRUE(ends(run(keys + Words{"--until", "3"}), 0));
  EXPECT_TRUE(ends(run(keys), 0, {"resuming after step 3"}));
  expect_unbroken(6);

  // At a rate of 0 the weights stay, so only the state tells the source's third step from its first.
  const Words still = keys + Words{"optimizer.lr=0"};
  ASSERT_TRUE(ends(run(still + Words{"run.dir=source", "train.steps=2", "eval.every=0"}), 0));
  ASSERT_TRUE(ends(run(still + Words{"run.dir=loaded", "model.from=source"}), 0));
  EXPECT_NE(metric("loss", "loaded").at(0), metric("loss", "source").at(0));
}

TEST_F(Checkpoint, StepsAfterTheLastOneAreTakenAgainAndLoggedOnce) {
  ASSERT_TRUE(ends(m3d("run", {"checkpoint.every=4"}), 0));
  const Words losses = metric("loss");
  fs::remove_all(folder / "runs/train/checkpoints/step-6");
  EXPECT_TRUE(ends(m3d("run", {"checkpoint.every=4"}), 0, {"resuming after step 4"}));
  EXPECT_EQ(metric("loss"), losses);
}

TEST_F(Checkpoint, OnlyTheNewestStayAndNothingElseIsDeleted) {
  ASSERT_TRUE(ends(m3d("run", {"--until", "1"}), 0));
  const fs::path note = folder.write("runs/train/checkpoints/step-1/mine.txt", "keep this");
  const int moves = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
  ASSERT_GE(inotify_add_watch(moves, note.parent_path().c_str(), IN_MOVE_SELF), 0);
  ASSERT_TRUE(
      ends(m3d("run", {"checkpoint={every=1, keep=2}"}), 0, {"changed: checkpoint.keep was 3 and is now 2"}));
  for (int step = 1; step <= 6; ++step) {
    EXPECT_EQ(exists(folder / ("runs/train/checkpoints/step-" + std::to_string(step)) / "index.json"),
              step >= 5)
        << step;
  }
  EXPECT_TRUE(exists(note));
  inotify_event event{};
  EXPECT_EQ(read(moves, &event, sizeof(event)), -1) << "a kill could have left the note under another name";
  close(moves);
}

TEST_F(Checkpoint, WhatAKilledSaveLeftIsClearedAndNothingElse) {
  folder.write(saved(".unfinished-1/rank-00000.safetensors"), "half");
  folder.write(saved(".unfinished-2/rank-00001.json"), "half");
  const fs::path mine = folder.write(saved(".unfinished-2/rank-mine.safetensors"), "keep this");
  folder.write(saved("step-2-best/index.json"), "keep this");
  ASSERT_TRUE(ends(run({"checkpoint={every=1, keep=1}"}), 0));
  EXPECT_EQ(checkpoints(), (std::set<std::string>{".unfinished-2", "step-2-best", "step-6"}));
  EXPECT_TRUE(exists(mine));
}

TEST_F(Checkpoint, PruningALinkLeavesTheRunThatItLeadsTo) {
  ASSERT_TRUE(
      ends(m3d("run", {"--until", "2", "run.dir=trunk"}), 0, {"saved and stopped after step 2 of 6"}));
  fs::create_directories(folder / "runs/train/checkpoints");
  fs::create_directory_symlink(folder / "trunk/checkpoints/step-2", folder / "runs/train/checkpoints/step-2");
  ASSERT_TRUE(ends(m3d("run", {"checkpoint={every=1, keep=1}"}), 0, {"resuming after step 2"}));
  EXPECT_TRUE(ends(m3d("run", {"run.dir=trunk"}), 0, {"resuming after step 2"}));
}

TEST_F(Checkpoint, MetricsThatAnotherProgramRewroteAreKept) {
  ASSERT_TRUE(ends(m3d("run", {"--until", "2"}), 0));
  folder.write("runs/train/metrics.jsonl",
               "\xEF\xBB\xBF{\"loss\": 9, \"step\":1}\r\n\r\n{\"loss\": 8, \"step\":2}");
  ASSERT_TRUE(ends(m3d("run"), 0));
  EXPECT_EQ(metric("step"), (Words{"1", "2", "3", "4", "5", "6"}));
}

TEST_F(Checkpoint, UntilAlwaysSaves) {
  ASSERT_TRUE(ends(m3d("run", {"--until", "6", "checkpoint.every=0"}), 0));
  EXPECT_TRUE(exists(folder / "runs/train/checkpoints/step-6"));
}

TEST_F(Checkpoint, WithoutOneARunStartsOverAndKeepsTheOldMetrics) {
  ASSERT_TRUE(ends(m3d("run", {"checkpoint.every=0"}), 0));
  EXPECT_TRUE(ends(m3d("run", {"checkpoint.every=0"}), 0, {"metrics.1.jsonl"}));
  EXPECT_EQ(metric("step").size(), 6U);
  EXPECT_FALSE(exists(folder / "runs/train/checkpoints"));
}

TEST_F(Checkpoint, ASecondProcessInTheFolderIsRefused) {
  const int lock = open(folder.write("runs/train/.lock", "").c_str(), O_RDWR | O_CLOEXEC);
  ASSERT_EQ(flock(lock, LOCK_EX), 0);
  EXPECT_TRUE(ends(m3d("run"), 2, {"another process is running in runs/train"}));
  close(lock);
  EXPECT_TRUE(ends(m3d("run"), 0));
}

// The files were written by the first release, on four ranks. They must never be made again.
TEST_F(Checkpoint, OneOfFormatVersion1ContinuesAndExports) {
  fs::copy(source_dir() / "tests/checkpoint/version1", folder.path(),
           fs::copy_options::recursive | fs::copy_options::overwrite_existing);
  ASSERT_TRUE(ends(run_m3d({{"export", "runs/train", "exported"}, folder.path()}), 0));
  const std::vector<double> expected = numbers("loss");
  ASSERT_EQ(expected.size(), 6U);
  const Outcome resumed = run();
  ASSERT_TRUE(ends(resumed, 0, {"resuming after step 3"}));
  EXPECT_EQ(resumed.err.find("new to the run"), std::string::npos) << resumed.err;
  for (std::size_t i = 0; i < expected.size(); ++i) EXPECT_NEAR(numbers("loss").at(i), expected[i], 1e-5);
}

// Release 1.0 wrote these files too. It put no start token before a document, and dropped a comma unsaid.
TEST_F(Checkpoint, ARunThatTheFirstReleaseBeganKeepsItsFraming) {
  fs::copy(source_dir() / "tests/checkpoint/text_of_1.0", folder.path(),
           fs::copy_options::recursive | fs::copy_options::overwrite_existing);
  const std::vector<double> expected = numbers("loss");
  ASSERT_EQ(expected.size(), 8U);
  // The second time, the checkpoint is one of this release.
  for (const Words& words : {Words{"--until", "5"}, Words{}}) {
    const Outcome resumed = run(words);
    ASSERT_TRUE(ends(resumed, 0, {"resuming after step", "cannot spell 1 of 61 bytes"}));
    EXPECT_EQ(resumed.err.find("new to the run"), std::string::npos) << resumed.err;
    EXPECT_EQ(resumed.err.find("changed: data.s"), std::string::npos) << resumed.err;
  }
  for (std::size_t i = 0; i < expected.size(); ++i) EXPECT_NEAR(numbers("loss").at(i), expected[i], 1e-5);

  EXPECT_TRUE(ends(run({"run.dir=fresh"}), 2, {"cannot spell 1 of 61 bytes"}));
  EXPECT_TRUE(ends(run({"run.dir=fresh", "data.max_unknown=0.1"}), 0, {"66 tokens in 6 documents"}));
}

}  // namespace
}  // namespace m3d::test
