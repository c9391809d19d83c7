// Runs that are told to stop, and ranks that stop answering.

#include <fcntl.h>
#include <sys/stat.h>

#include <fstream>

#include "tests/checkpoint/processes.hpp"

namespace m3d::test {
namespace {

using namespace std::chrono_literals;

class Signals : public Processes {
 protected:
  void expect_saved_and_stopped(const Outcome& outcome) const {
    const std::string last = metric("step").back();
    EXPECT_TRUE(ends({outcome.status, "", said(0)}, 0, {"saved and stopped after step " + last + " of"}));
    EXPECT_EQ(said(0).find("time_limit has passed"), std::string::npos);
    EXPECT_TRUE(checkpoints().contains("step-" + last));
  }
};

TEST_F(Signals, SaveAndStopAndTheRunGoesOnAsIfUnbroken_Threads) {
  std::signal(SIGHUP, SIG_DFL);  // The tests may run under nohup.
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGHUP}) {
    std::future<Outcome> outcome = start(endless({"--ranks", "2"}));
    kill(process(0), signal);
    expect_saved_and_stopped(outcome.get());
  }
  const std::string last = metric("step").back();
  ASSERT_TRUE(ends(run({"--ranks", "2", "train.steps=1000000", "run.dir=whole", "--until", last}), 0));
  expect_unbroken(std::stoi(last));
}

TEST_F(Signals, ASecondCtrlCEndsAtOnce) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer holds signals back while a call is blocked";
#endif
  std::future<Outcome> outcome =
      start(endless({"--set", "checkpoint.every=0"}, with_disk("DISK_HANGS_ON=rank-00000.safetensors")));
  kill(process(0), SIGINT);
  for (int tries = 0; outcome.wait_for(300ms) != std::future_status::ready; ++tries)
    kill(process(0), tries < 100 ? SIGINT : SIGKILL);
  const int status = outcome.get().status;
  EXPECT_TRUE(ends({status, "", said(0)}, 128 + SIGINT, {"a second Ctrl-C"}));
}

TEST_F(Signals, AHangUpIsIgnoredUnderNohup) {
  std::future<Outcome> outcome = start(endless({}, "trap '' HUP"));
  kill(process(0), SIGHUP);
  await_steps(outcome, 20);
  kill(process(0), SIGTERM);
  expect_saved_and_stopped(outcome.get());
}

TEST_F(Signals, TheRunGoesOnWhenTheReaderOfItsMessagesHasEnded) {
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const int reader = open((folder / "pipe").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  std::future<Outcome> outcome =
      start(endless({"--set", "run.loggers=['jsonl', {type='console', every=1}]"}, "exec > pipe 2>&1"));
  close(reader);
  await_steps(outcome, 20);
  kill(process(0), SIGINT);
  EXPECT_EQ(outcome.get().status, 0);
  EXPECT_TRUE(checkpoints().contains("step-" + metric("step").back()));
}

TEST_F(Signals, NoCommandEndsForWantOfAReaderOfItsMessages) {
  ASSERT_TRUE(ends(run(), 0));
  const Words arguments{"-c", R"(mkfifo pipe; exec 3<> pipe 2> pipe 3<&-; exec "$0" export runs/train out)",
                        build_dir() / "bin/m3d"};
  EXPECT_EQ(run_m3d({.arguments = arguments, .folder = folder.path(), .program = "sh"}).status, 0);
}

TEST_F(Signals, ClosedStandardStreamsChangeNothing) {
  const Words keys{"--until", "6", "--set", "checkpoint.every=2", "--set", "run.profilers=['flops']"};
  ASSERT_EQ(run_m3d(endless(keys + Words{"--set", "run.dir=whole"})).status, 0);
  for (const char* closed : {"exec 2>&-", "exec >&- 2>&-", "exec <&- >&- 2>&-"}) {
    fs::remove_all(folder / "runs");
    EXPECT_EQ(run_m3d(endless(keys, closed)).status, 0) << closed;
    expect_unbroken(6);
    for (const char* file : {".lock", "metrics.jsonl"})
      EXPECT_EQ(read_file(folder / "runs/train" / file).find("tokens/s"), std::string::npos) << file;
  }
}

TEST_F(Signals, ADiskThatNeverAnswersEndsTheRun) {
  std::future<Outcome> outcome = start(endless({"--set", "run.timeout=2", "--set", "checkpoint.every=0"},
                                               with_disk("DISK_HANGS_ON=rank-00000.safetensors")));
  kill(process(0), SIGUSR1);
  const int status = outcome.get().status;
  EXPECT_TRUE(
      ends({status, "", said(0)}, 1, {"(run.timeout) for the disk to write", "rank-00000.safetensors"}));

  fs::create_directories(folder / saved("step-1"));
  ASSERT_EQ(mkfifo((folder / saved("step-1/index.json")).c_str(), 0600), 0);
  EXPECT_TRUE(ends(run({"run.timeout=2"}), 1, {"for the disk to read " + saved("step-1")}));
}

TEST_F(Signals, AThreadThatIsStuckIsNamedAndEndsTheRun_Threads) {
  fs::create_directories(folder / "runs/train");
  ASSERT_EQ(mkfifo((folder / "runs/train/metrics.jsonl").c_str(), 0600), 0);
  EXPECT_TRUE(
      ends(run({"--ranks", "2", "run.timeout=2"}), 1, {"rank 1 waited 2 s (run.timeout) for rank 0"}));
}

TEST_F(Signals, ATimeLimitSavesAndStops_Threads) {
  EXPECT_TRUE(
      ends(run({"run.time_limit=1e-6", "--ranks", "2"}), 0, {"run.time_limit", "stopped after step 1 of 6"}));
  EXPECT_TRUE(ends(run({"run.time_limit=1e6"}), 0, {"resuming after step 1"}));
  EXPECT_EQ(metric("step").size(), 6U);
}

TEST_F(Signals, ToOneProcessStopAllRanks) {
  M3D_NEEDS_COMMUNICATOR("mpi");
  std::future<Outcome> outcome = start(under_mpirun(3, endless()));
  kill(process(2), SIGUSR1);
  expect_saved_and_stopped(outcome.get());
}

TEST_F(Signals, AStoppedRankIsNamedAndEndsTheJob_Plain) {
  M3D_NEEDS_COMMUNICATOR("mpi");
  std::future<Outcome> outcome =
      start(under_mpirun(3, endless({"--set", "run.timeout=8", "--set", "checkpoint.every=5"})));
  kill(process(1), SIGSTOP);
  const auto deadline = std::chrono::steady_clock::now() + 8s + 10s;
  EXPECT_EQ(outcome.wait_until(deadline), std::future_status::ready);
  EXPECT_NE(outcome.get().status, 0);
  for (const int rank : {0, 2})
    EXPECT_TRUE(ends({0, "", said(rank)}, 0,
                     {"(run.timeout) for rank", "the last exchanges that rank " + std::to_string(rank)}));
  EXPECT_TRUE(ends({0, "", said(0) + said(2)}, 0, {"for rank 1"}));
  for (const int rank : {0, 1, 2}) {
    const auto gone = [&] {
      std::string status;
      std::getline(std::ifstream("/proc/" + std::to_string(process(rank)) + "/stat"), status);
      return status.empty() || status.find(") Z ") != std::string::npos;
    };
    // mpirun does not wait for the system to finish ending a process that it has killed.
    while (!gone() && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(10ms);
    EXPECT_TRUE(gone()) << "rank " << rank;
  }
}

TEST_F(Signals, AShardThatIsNeverWrittenEndsTheJob) {
  M3D_NEEDS_COMMUNICATOR("mpi");
  std::future<Outcome> outcome =
      start(under_mpirun(2, endless({"--set", "run.timeout=6", "--set", "checkpoint.every=0"},
                                    with_disk("DISK_HANGS_ON=rank-00001.safetensors"))));
  kill(process(0), SIGUSR1);
  const int status = outcome.get().status;
  EXPECT_TRUE(ends({status, "", said(0) + said(1)}, 1,
                   {"(run.timeout)", "rank 1", "to write", "rank-00001.safetensors"}));
}

TEST_F(Signals, RanksThatDoNotShareTheRunsFolderAreRefused) {
  M3D_NEEDS_COMMUNICATOR("mpi");
  const Words arguments{"-c", R"(exec "$0" run train.toml --set run.dir=on-$OMPI_COMM_WORLD_RANK)",
                        build_dir() / "bin/m3d"};
  EXPECT_TRUE(
      ends(run_m3d(under_mpirun(2, {.arguments = arguments, .folder = folder.path(), .program = "sh"})), 2,
           {"rank 1: run.dir (on-1) is not the folder that rank 0 sees"}));
}

}  // namespace
}  // namespace m3d::test
