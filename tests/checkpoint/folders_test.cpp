// A run's folder, among other experiments and on a cluster's file system.

#include "tests/checkpoint/processes.hpp"

namespace m3d::test {
namespace {

class Folders : public Processes {
 protected:
  Folders() {
    for (const std::string project : {"a", "b"}) {
      folder.write(project + "/train.toml", config);
      folder.write(project + "/corpus.txt", read_file(folder / (project + ".txt")));
    }
  }

  Outcome in(const std::string& place, const Words& arguments) const {
    return run_m3d({arguments, folder / place, {{"M3D_CACHE", folder / "cache"}}});
  }

  /// Two models of the same sizes, in folders of the same name.
  void export_sources() const {
    for (const std::string seed : {"1", "2"}) {
      ASSERT_TRUE(ends(run({"--until", "1", "run.seed=" + seed, "run.dir=base" + seed}), 0));
      ASSERT_TRUE(ends(in("", {"export", "base" + seed, "source" + seed + "/model"}), 0));
    }
  }
  void start_from(const std::string& source) const {
    folder.write("train.toml",
                 "model.from = '" + source +
                     "'\ndata = { path = 'corpus.txt', seq_len = 12 }\ntrain = { steps = 4, batch = 2 }");
  }
};

TEST_F(Folders, AnotherFileOfTheSameNameIsRefusedUnlessItNamesTheRun) {
  ASSERT_TRUE(ends(in("", {"run", "a/train.toml", "--until", "2"}), 0));
  const std::string metrics = read_file(folder / "runs/train/metrics.jsonl");
  for (const char* command : {"run", "eval"})
    EXPECT_TRUE(
        ends(in("", {command, "b/train.toml"}), 2, {"runs/train is the run of", "a/train.toml", "run.dir"}));
  EXPECT_EQ(checkpoints(), std::set<std::string>{"step-2"});
  EXPECT_EQ(read_file(folder / "runs/train/metrics.jsonl"), metrics);

  EXPECT_TRUE(ends(in("", {"run", "b/train.toml", "--until", "3", "--set", "run.dir=runs/train"}), 0,
                   {"resuming after step 2", "is now this file's"}));
  EXPECT_TRUE(ends(in("", {"run", "b/../b/train.toml"}), 0, {"resuming after step 3"}));
  EXPECT_TRUE(ends(in("", {"run", "a/train.toml"}), 2, {"b/train.toml"}));
}

TEST_F(Folders, ARunWithoutCheckpointsKeepsItsOwnerUntilItIsEmptied) {
  ASSERT_TRUE(
      ends(in("", {"run", "a/train.toml", "--set", "checkpoint.every=0"}), 0, {"no weights will be kept"}));
  EXPECT_TRUE(ends(in("", {"run", "b/train.toml"}), 2, {"a/train.toml"}));
  for (const char* file : {"metrics.jsonl", "run_config.json"}) fs::remove(folder / "runs/train" / file);
  const Outcome outcome = in("", {"run", "b/train.toml"});
  EXPECT_TRUE(ends(outcome, 0));
  EXPECT_EQ(outcome.err.find("no weights"), std::string::npos);
}

TEST_F(Folders, ARunResumesAfterItsFileOrItsFolderOrBothHaveMoved) {
  ASSERT_TRUE(ends(in("a", {"run", "train.toml", "--until", "1"}), 0));
  fs::rename(folder / "a", folder / "moved");
  folder.write("moved/train.toml", std::string(config) + "# edited");
  ASSERT_TRUE(ends(in("moved", {"run", "train.toml", "--until", "2"}), 0, {"resuming after step 1"}));
  fs::rename(folder / "moved/runs", folder / "runs");
  ASSERT_TRUE(ends(in("", {"run", "moved/train.toml", "--until", "3"}), 0, {"resuming after step 2"}));
  fs::rename(folder / "moved", folder / "again");
  EXPECT_TRUE(ends(in("", {"run", "b/train.toml"}), 2, {"moved/train.toml"}));
  EXPECT_TRUE(ends(in("", {"run", "again/train.toml"}), 0, {"resuming after step 3"}));
  fs::rename(folder / "again", folder / "last");
  EXPECT_TRUE(ends(in("", {"run", "last/train.toml"}), 0, {"nothing to do"}));
}

TEST_F(Folders, AFileOfTheSameTextOrALinkThatNowLeadsElsewhereIsAnotherFile) {
  ASSERT_TRUE(ends(in("", {"run", "a/train.toml", "--until", "1"}), 0));
  fs::rename(folder / "a", folder / "old");
  for (const char* command : {"run", "eval"})
    EXPECT_TRUE(ends(in("", {command, "b/train.toml"}), 2, {"another file"}));

  for (const int status : {0, 2}) {
    fs::remove(folder / "current.toml");
    fs::create_symlink(folder.write(std::to_string(status) + ".toml", config), folder / "current.toml");
    EXPECT_TRUE(ends(in("", {"run", "current.toml", "--until", "1"}), status));
  }
}

TEST_F(Folders, DataThatChangedInAMoveIsRefused) {
  ASSERT_TRUE(ends(in("a", {"run", "train.toml", "--until", "1"}), 0));
  fs::rename(folder / "a", folder / "moved");
  fs::resize_file(folder / "moved/corpus.txt", 2000);
  EXPECT_TRUE(ends(in("moved", {"run", "train.toml"}), 2, {"its files have changed"}));
}

TEST_F(Folders, CheckpointsThatAreCopiedInDuringARunAreNeitherPrunedNorPreferred) {
  std::future<Outcome> outcome = start(endless({"--set", "checkpoint={every=3, keep=1}"}));
  await_steps(outcome, 12);
  folder.write(saved("step-1/index.json"), "an earlier one");
  await_steps(outcome, 12);
  EXPECT_TRUE(exists(folder / saved("step-1/index.json")));
  folder.write(saved("step-999999/index.json"), "a later one");
  EXPECT_TRUE(ends(end_of(outcome), 1, {"step-999999 was put there"}));
  EXPECT_EQ(checkpoints().size(), 3U);
}

TEST_F(Folders, ARunThatSavesNothingButWasStoppedSavesItsEnd) {
  ASSERT_TRUE(ends(run({"checkpoint.every=0", "--until", "2"}), 0));
  ASSERT_TRUE(ends(run({"checkpoint.every=0"}), 0));
  EXPECT_TRUE(checkpoints().contains("step-6"));
}

TEST_F(Folders, AnotherStartingModelIsRefusedEvenUnderTheSameName) {
  export_sources();
  start_from("source1/model");
  ASSERT_TRUE(ends(run({"--until", "2"}), 0));
  for (const char* other : {"source2/model", "base2"}) {
    start_from(other);
    for (const char* command : {"run", "eval"})
      EXPECT_TRUE(ends(m3d(command), 2, {"model.from", "source1/model"}));
  }
  EXPECT_TRUE(ends(m3d("eval", {"model.from=source2/model"}), 0));

  fs::copy(folder / "source1", folder / "copy", fs::copy_options::recursive);
  start_from("copy/model");
  for (const char* command : {"eval", "run"}) EXPECT_TRUE(ends(m3d(command), 0));

  // The first is known by its weights, even when it is gone or written over.
  for (const char* gone : {"source1", "copy"}) fs::remove_all(folder / gone);
  fs::copy(folder / "source2", folder / "copy", fs::copy_options::recursive);
  for (const char* source : {"copy/model", "source2/model"}) {
    start_from(source);
    for (const char* command : {"eval", "run"}) EXPECT_TRUE(ends(m3d(command), 2, {"model.from"})) << source;
  }
}

TEST_F(Folders, EvalRefusesAStartingModelThatTheRunNeverHad) {
  export_sources();
  ASSERT_TRUE(ends(run(), 0));
  start_from("source1/model");
  EXPECT_TRUE(ends(m3d("eval"), 2, {"began from random weights"}));
}

TEST_F(Folders, AFinishedRunRefusesChangesThatWouldHaveMattered) {
  ASSERT_TRUE(ends(run(), 0));
  for (const std::string key : {"optimizer.lr=0.5", "train.batch=2", "train.steps=3",
                                "model.hidden_dropout=0.1", "run.precision=bf16", "data.path=a.txt"})
    EXPECT_TRUE(ends(run({key}), 2, {"change of " + key.substr(0, 4), "would take no effect"})) << key;
  for (const char* key : {"run.time_limit=9", "checkpoint.keep=1", "train.micro_batch=1"})
    EXPECT_TRUE(ends(run({key, "--ranks", "2"}), 0, {"nothing to do"})) << key;
}

TEST_F(Folders, ARunWhoseFolderIsRemovedOrReplacedStopsAndLeavesTheNewOneAlone) {
  for (const bool by_a_copy : {false, true}) {
    fs::remove_all(folder / "runs");
    std::future<Outcome> outcome = start(endless({"--set", "checkpoint.every=999999"}));
    kill(process(0), SIGSTOP);
    fs::rename(folder / "runs/train", folder / "runs/old");
    if (by_a_copy) fs::copy(folder / "runs/old", folder / "runs/train", fs::copy_options::recursive);
    if (!by_a_copy) {
      EXPECT_TRUE(ends(run({"--until", "3"}), 0));
    }
    const std::set<std::string> before = checkpoints();
    for (const int signal : {SIGTERM, SIGCONT}) kill(process(0), signal);
    EXPECT_TRUE(ends(end_of(outcome), 1, {"runs/train was removed, replaced"}));
    EXPECT_EQ(checkpoints(), before);
  }
}

TEST_F(Folders, WithoutLocksTheLaterJobTakesTheFolderAndTheEarlierStops) {
  const std::string disk = with_disk("DISK_HAS_NO_LOCKS=1");
  std::future<Outcome> first = start(endless({"--set", "checkpoint.every=999999"}, disk + "; exec 2> first"));
  EXPECT_EQ(run_m3d(endless({"--until", "3"}, disk)).status, 0);
  EXPECT_TRUE(ends({first.get().status, "", read_file(folder / "first")}, 1, {"taken by another job"}));
  EXPECT_EQ(checkpoints(), std::set<std::string>{"step-3"});
}

TEST_F(Folders, SavesInQuickSuccessionHarmNoEarlierOneOnNfs) {
  M3D_NEEDS_COMMUNICATOR("mpi");
  const Words keys{"--until", "4",
                   "--set",   "parallel.sharding=zero1",
                   "--set",   "checkpoint={every=1, keep=9}",
                   "--set",   "run.timeout=20"};
  ASSERT_EQ(run_m3d(endless(keys + Words{"--ranks", "2", "--set", "run.dir=whole"})).status, 0);
  // Rank 1 looks for the run's folder before rank 0 has made it.
  const int status = run_m3d(under_mpirun(2, endless(keys, with_disk("DISK_IS_NFS=1")))).status;
  ASSERT_TRUE(ends({status, "", said(0) + said(1)}, 0));
  for (int step = 1; step <= 4; ++step)
    EXPECT_TRUE(shards("runs/train", step) == shards("whole", step)) << step;
}

TEST_F(Folders, ListedStepsAreSavedAndMultiplesAreKept) {
  ASSERT_TRUE(ends(run({"checkpoint={every=0, at=[1, 2, 4], keep=9}"}), 0));
  EXPECT_EQ(checkpoints(), (std::set<std::string>{"step-1", "step-2", "step-4", "step-6"}));
  ASSERT_TRUE(ends(run({"train.steps=11", "checkpoint={every=1, keep=2, keep_every=4}"}), 0));
  EXPECT_EQ(checkpoints(), (std::set<std::string>{"step-4", "step-8", "step-10", "step-11"}));
}

}  // namespace
}  // namespace m3d::test
