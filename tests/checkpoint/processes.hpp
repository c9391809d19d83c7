// Runs that a test acts on while they train.
#pragma once

#include <csignal>
#include <future>

#include "tests/checkpoint/runs.hpp"
#include "tests/support/launch.hpp"

namespace m3d::test {

class Processes : public Runs {
 protected:
  /// A run that would not end by itself. Each process first writes its id to a file, and runs `prelude`.
  Invocation endless(const Words& more = {}, const std::string& prelude = "") const {
    const Words start{"-c",
                      "echo $$ > pid-${OMPI_COMM_WORLD_RANK:-0}; exec 2> err-${OMPI_COMM_WORLD_RANK:-0}\n" +
                          prelude + "\nexec \"$0\" \"$@\"",
                      build_dir() / "bin/m3d",
                      "run",
                      "train.toml",
                      "--set",
                      "train.steps=1000000",
                      "--set",
                      "run.threads=1",
                      "--set",
                      "run.time_limit=240"};
    return {.arguments = start + more, .folder = folder.path(), .program = "sh"};
  }

  /// A prelude that gives the disk one of the faults of disk/disk.cpp.
  static std::string with_disk(const std::string& fault) {
    return "export LD_PRELOAD='" FAULTY_DISK "' ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 " + fault;
  }

  std::size_t steps() const {
    return exists(folder / "runs/train/metrics.jsonl") ? metric("step").size() : 0;
  }

  /// Returns once the run has taken so many more steps.
  void await_steps(std::future<Outcome>& outcome, std::size_t count) const {
    for (const std::size_t goal = steps() + count; steps() < goal;) {
      if (outcome.wait_for(std::chrono::milliseconds(5)) == std::future_status::ready)
        throw std::runtime_error(outcome.get().err + said(0));
    }
  }

  std::future<Outcome> start(const Invocation& invocation) const {
    std::future<Outcome> outcome = std::async(std::launch::async, run_m3d, invocation);
    await_steps(outcome, 1);
    return outcome;
  }

  pid_t process(int rank) const { return std::stoi(read_file(folder / ("pid-" + std::to_string(rank)))); }
  std::string said(int rank) const { return read_file(folder / ("err-" + std::to_string(rank))); }
  /// With what rank 0 said.
  Outcome end_of(std::future<Outcome>& outcome) const {
    const int status = outcome.get().status;
    return {status, "", said(0)};
  }
};

}  // namespace m3d::test
