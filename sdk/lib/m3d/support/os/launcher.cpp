#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <m3d/error.hpp>
#include <m3d/support/os/launcher.hpp>
#include <m3d/support/text/ascii.hpp>
#include <mutex>
#include <optional>
#include <sstream>
#include <string_view>
#include <thread>
#include <vector>

namespace m3d::os {
namespace {

/// The names of a launcher's variables.
struct Variables {
  const char* launcher;
  const char* rank;
  const char* ranks;
  const char* local_rank;
};

constexpr Variables torchrun{"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK"};
constexpr Variables openmpi{"openmpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                            "OMPI_COMM_WORLD_LOCAL_RANK"};
constexpr Variables mpich{"mpich", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"};
constexpr Variables jsrun{"jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_LOCAL_RANK"};
constexpr Variables slurm{"slurm", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"};

std::string_view value_of(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool has(const char* name) { return !value_of(name).empty(); }

/// A file of /proc/PID up to the first `end`, or "" if it cannot be read.
std::string process_file(pid_t process, const char* name, char end = '\n') {
  std::string text;
  std::getline(std::ifstream(concat("/proc/", process, "/", name)), text, end);
  return text;
}

struct Process {
  pid_t id = 0;
  pid_t parent = 0;
  pid_t session = 0;
  uint64_t ignored_signals = 0;
};

/// See proc_pid_stat(5).
std::optional<Process> find_process(pid_t id) {
  const std::string text = process_file(id, "stat", '\0');
  std::istringstream stream(text.substr(text.rfind(')') + 1));  // The name before that may hold anything.
  const std::vector<std::string> fields{std::istream_iterator<std::string>(stream), {}};
  constexpr std::size_t first = 3, parent = 4, session = 6, ignored = 33;
  if (fields.size() <= ignored - first) return std::nullopt;
  return Process{id, std::stoi(fields[parent - first]), std::stoi(fields[session - first]),
                 std::stoull(fields[ignored - first])};
}

/// This process, its parent, and so on as far as they can be seen.
std::vector<Process> lineage() {
  std::vector<Process> all;
  for (auto process = find_process(getpid()); process; process = find_process(process->parent))
    all.push_back(*process);
  return all;
}

/// Whether this process only inherits a step's variables, so that the step's other tasks do not run it.
///
/// `srun --pty bash` gives just its first task a terminal, and the other shells end at once. So what is typed
/// there is alone, unlike the command of `srun --pty m3d` or of a further srun. So is a batch script that a
/// task submits.
bool is_alone_in_slurm_step() {
  if (value_of(slurm.rank) != "0") return false;
  const bool terminal = has("SLURM_PTY_PORT");
  const std::vector<Process> processes = lineage();
  // An interactive shell ignores Ctrl-Z, but does not let its commands do so.
  const auto ignores_stop = [](const Process& process) {
    return (process.ignored_signals >> (SIGTSTP - 1) & 1U) != 0;
  };
  for (const Process& process : processes) {
    if (terminal && ignores_stop(process) && !ignores_stop(processes.front())) return true;
    if (std::to_string(process.id) == value_of("SLURM_TASK_PID"))
      return process_file(process.parent, "cmdline").find(".batch]") !=
             std::string::npos;  // slurmstepd's title.
  }
  return terminal;  // It has left its task, as under tmux.
}

/// A batch script has a task's variables too, and so has salloc's shell, in a step numbered near 2^32.
bool in_slurm_step() {
  const std::string_view step = value_of(has("SLURM_STEP_ID") ? "SLURM_STEP_ID" : "SLURM_STEPID");
  const bool special = step.starts_with('-') || (step.size() == 10 && step.starts_with("42949672"));
  return has(slurm.rank) && !special && (!step.empty() || has("SLURM_STEP_NUM_TASKS"));
}

/// Launchers nest in one order: a scheduler's starts mpirun, and either starts torchrun.
std::optional<Variables> innermost() {
  const bool torch = has(torchrun.rank) && has(torchrun.ranks);
  // Containers export torchrun's names for a whole node, so against MPI's they need its signature.
  if (torch && has("TORCHELASTIC_RUN_ID")) return torchrun;
  // jsrun sets Open MPI's variables as well, and `srun --mpi=pmi2` some of MPICH's.
  const auto mirrored = [](const Variables& a, const Variables& b) {
    return value_of(a.rank) == value_of(b.rank) && value_of(a.ranks) == value_of(b.ranks);
  };
  if (has(openmpi.rank) && !mirrored(openmpi, jsrun)) return openmpi;
  if (has(mpich.rank) && has(mpich.local_rank)) return mpich;
  if (has(jsrun.rank)) return jsrun;
  if (torch && has(torchrun.local_rank)) return torchrun;
  if (in_slurm_step()) {
    if (is_alone_in_slurm_step()) return std::nullopt;
    // SLURM_NTASKS may be the whole job's.
    const char* ranks = has("SLURM_STEP_NUM_TASKS") ? "SLURM_STEP_NUM_TASKS" : slurm.ranks;
    return Variables{slurm.launcher, slurm.rank, ranks, slurm.local_rank};
  }
  // What is left lacks a variable. To run as one of many one-rank jobs would hide that.
  if (has(mpich.rank)) return mpich;
  if (torch && value_of(torchrun.ranks) != "1") return torchrun;
  if (has(slurm.rank) && value_of(slurm.rank) != "0")
    throw bad_input(slurm.rank, " is ", value_of(slurm.rank), ", but SLURM_STEP_ID names no step of srun");
  return std::nullopt;
}

int number(const Variables& variables, const char* name, int least) {
  const std::string_view text = value_of(name);
  if (text.empty()) throw bad_input(variables.rank, " is set, but ", name, " is not");
  if (const auto value = text::parse_integer<int>(text); value && *value >= least) return *value;
  throw bad_input(name, " is \"", text, "\", but must be a whole number from ", least);
}

/// Waits until a process between this one and torchrun, both included, has ended.
void await_end_of_launcher(std::vector<Process> processes, std::chrono::milliseconds pause) {
  // Before PyTorch 2.2, ranks share torchrun's session. It sets their variables, and does not have them
  // itself.
  const auto launcher = std::ranges::find_if(processes, [&](const Process& process) {
    std::ifstream variables(concat("/proc/", process.id, "/environ"));
    bool is_rank = false;
    for (std::string each; std::getline(variables, each, '\0');)
      is_rank |= each.starts_with("TORCHELASTIC_RUN_ID=");
    return process.session != processes.front().session || !is_rank;
  });
  // If init has adopted the session, torchrun ended before this program began. In a container it may be init.
  if (launcher != processes.end() && launcher->id == 1 && has("TORCHELASTIC_MAX_RESTARTS")) {
    const std::string command = process_file(1, "cmdline");
    if (command.find("python") == std::string::npos && command.find("torchrun") == std::string::npos) return;
  }
  processes.erase(launcher, processes.end());
  const auto is_orphan = [](const Process& before) {
    const std::optional<Process> now = find_process(before.id);
    return now && now->parent != before.parent;
  };
  while (std::ranges::none_of(processes, is_orphan)) std::this_thread::sleep_for(pause);
}

}  // namespace

void stop_with_launcher(double grace_seconds) {
  if (!has("TORCHELASTIC_RUN_ID") || !has(torchrun.rank)) return;
  static std::atomic<double> grace;
  grace = std::max(grace_seconds, 30.0);  // What torchrun itself allows.
  static std::once_flag started;
  std::call_once(started, [] {
    // PR_SET_PDEATHSIG would miss a launcher behind a wrapper script, and fire when a mere thread of it ends.
    std::thread([processes = lineage()] {
      constexpr std::chrono::milliseconds pause(100);
      await_end_of_launcher(processes, pause);
      kill(getpid(), SIGTERM);
      // Counting pauses leaves out the time spent suspended.
      for (int pauses = 0; pauses * pause < std::chrono::duration<double>(grace); ++pauses)
        std::this_thread::sleep_for(pause);
      kill(getpid(), SIGKILL);
    }).detach();
  });
}

Launch detect_launch() {
  const std::optional<Variables> variables = innermost();
  if (!variables) return {};
  const int ranks = number(*variables, variables->ranks, 1);
  const auto index = [&](const char* name) {
    const int value = number(*variables, name, 0);
    if (value >= ranks)
      throw bad_input(name, " (", value, ") must be less than ", variables->ranks, " (", ranks, ")");
    return value;
  };
  return {variables->launcher, index(variables->rank), ranks, index(variables->local_rank)};
}

}  // namespace m3d::os
