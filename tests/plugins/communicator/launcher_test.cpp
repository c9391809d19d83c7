#include <gmock/gmock.h>
#include <unistd.h>

#include <m3d/error.hpp>
#include <m3d/support/os/launcher.hpp>
#include <sstream>

#include "core/base/error.hpp"

namespace m3d::test {
namespace {

/// What is detected in an environment that has only these "NAME=VALUE" words.
std::string detected(const std::string& assignments) {
  std::istringstream stream(assignments);
  std::vector<std::string> words{std::istream_iterator<std::string>(stream), {}};
  std::vector<char*> environment(words.size() + 1);
  std::ranges::transform(words, environment.begin(), [](std::string& word) { return word.data(); });
  char** saved = std::exchange(environ, environment.data());
  std::string result;
  try {
    const os::Launch launch = os::detect_launch();
    result = concat(launch.launcher, " ", launch.rank, "/", launch.ranks, " local ", launch.local_rank);
  } catch (const core::Error& error) {
    result = concat(error.status(), ": ", error.what());
  }
  environ = saved;
  return result;
}

const std::string none = " 0/1 local 0";
const std::string batch = " SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=16 SLURM_LOCALID=0";
const std::string srun = " SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=9 SLURM_NTASKS=16 SLURM_LOCALID=1";
const std::string torchrun = " RANK=5 WORLD_SIZE=6 LOCAL_RANK=2 TORCHELASTIC_RUN_ID=none";
const std::string openmpi = " OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1";
const std::string mpich = " PMI_RANK=6 PMI_SIZE=8 MPI_LOCALRANKID=2";
const std::string jsrun = " JSM_NAMESPACE_RANK=3 JSM_NAMESPACE_SIZE=4 JSM_NAMESPACE_LOCAL_RANK=0";

TEST(Launcher, EachIsReadFromItsOwnVariables) {
  EXPECT_EQ(detected(""), none);
  EXPECT_EQ(detected(torchrun), "torchrun 5/6 local 2");
  EXPECT_EQ(detected("RANK=1 WORLD_SIZE=2 LOCAL_RANK=0"), "torchrun 1/2 local 0");
  EXPECT_EQ(detected(openmpi), "openmpi 3/4 local 1");
  EXPECT_EQ(detected(mpich), "mpich 6/8 local 2");
  EXPECT_EQ(detected(srun), "slurm 9/16 local 1");
  EXPECT_EQ(detected(jsrun), "jsrun 3/4 local 0");
}

TEST(Launcher, MpirunInsideASlurmAllocationGivesUniqueRanks) {
  for (int rank = 0; rank < 4; ++rank) {
    const std::string own = concat(" OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_RANK=", rank,
                                   " OMPI_COMM_WORLD_LOCAL_RANK=", rank % 2);
    // mpirun starts ranks itself on its own node, and through one srun task on each of the others.
    EXPECT_EQ(detected((rank < 2 ? batch : srun) + own), concat("openmpi ", rank, "/4 local ", rank % 2));
  }
}

TEST(Launcher, TheInnermostWins) {
  EXPECT_EQ(detected(srun + torchrun), "torchrun 5/6 local 2");
  EXPECT_EQ(detected(srun + " RANK=1 WORLD_SIZE=2 LOCAL_RANK=0"), "torchrun 1/2 local 0");
  EXPECT_EQ(detected(srun + openmpi + torchrun), "torchrun 5/6 local 2");
  EXPECT_EQ(detected(srun + mpich), "mpich 6/8 local 2");
  EXPECT_EQ(detected("RANK=0 WORLD_SIZE=1 LOCAL_RANK=0" + openmpi), "openmpi 3/4 local 1");
}

TEST(Launcher, VariablesThatALauncherBorrowsDoNotHideIt) {
  EXPECT_EQ(detected(srun + " PMI_RANK=9 PMI_SIZE=16"), "slurm 9/16 local 1");
  EXPECT_EQ(detected(jsrun + openmpi), "jsrun 3/4 local 0");
}

TEST(Launcher, WithoutSrunAnAllocationIsOneRank) {
  EXPECT_EQ(detected(batch), none);
  EXPECT_EQ(detected(batch + " SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=1"), none);
  EXPECT_EQ(detected(batch + " SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=1"), "slurm 0/1 local 0");
  EXPECT_EQ(detected("RANK=colonel"), none);
}

TEST(Launcher, WhatIsTypedInTheShellOfAStepIsOneRank) {
  const std::string pty = batch + " SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=40000";
  const auto task = [](pid_t id) { return concat(" SLURM_TASK_PID=", id); };
  // This process is the task's own command, or that of its script.
  EXPECT_EQ(detected(pty + task(getpid())), "slurm 0/4 local 0");
  EXPECT_EQ(detected(pty + task(getpid()) + " PMI_RANK=0 PMI_SIZE=4"), "slurm 0/4 local 0");
  // It does not descend from the task.
  EXPECT_EQ(detected(pty + task(-1)), none);
  EXPECT_EQ(detected(pty + task(-1) + " PMI_RANK=0 PMI_SIZE=4"), none);
  EXPECT_EQ(detected(pty + task(-1) + openmpi), "openmpi 3/4 local 1");
  EXPECT_EQ(detected(pty + task(-1) + torchrun), "torchrun 5/6 local 2");
  EXPECT_EQ(detected(srun + " SLURM_PTY_PORT=40000" + task(-1)), "slurm 9/16 local 1");
}

TEST(Launcher, BadVariablesAreNamed) {
  EXPECT_EQ(detected("RANK=1x WORLD_SIZE=2 LOCAL_RANK=0"),
            "2: RANK is \"1x\", but must be a whole number from 0");
  EXPECT_EQ(detected("RANK=0 WORLD_SIZE=0 LOCAL_RANK=0"),
            "2: WORLD_SIZE is \"0\", but must be a whole number from 1");
  EXPECT_EQ(detected("RANK=2 WORLD_SIZE=2 LOCAL_RANK=0"), "2: RANK (2) must be less than WORLD_SIZE (2)");
  EXPECT_EQ(detected("RANK=1 WORLD_SIZE=2"), "2: RANK is set, but LOCAL_RANK is not");
  EXPECT_EQ(detected(srun + " OMPI_COMM_WORLD_RANK=1"),
            "2: OMPI_COMM_WORLD_RANK is set, but OMPI_COMM_WORLD_SIZE is not");
  EXPECT_THAT(detected("SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_LOCALID=1"), testing::HasSubstr("SLURM_STEP_ID"));
}

}  // namespace
}  // namespace m3d::test
