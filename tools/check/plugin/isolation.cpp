#include "tools/check/plugin/isolation.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <memory>

#include "core/base/error.hpp"

namespace m3d::checks {
namespace {

constexpr std::array ending_signals{SIGHUP, SIGINT, SIGPIPE, SIGTERM};
volatile std::sig_atomic_t deferred_signal = 0;

void defer(int number) { deferred_signal = number; }

/// A signal that the program was started to ignore stays ignored.
void handle_ending_signals(void (*handler)(int)) {
  for (const int number : ending_signals) {
    if (std::signal(number, handler) == SIG_IGN) std::signal(number, SIG_IGN);
  }
}

/// Memory that a check's process shares with its parent. It starts as zeros.
struct Mailbox {
  bool done;
  Verdict verdict;
  std::array<char, 16384> text;  ///< The outcome's, or until then the activity.

  void write(std::string_view words) { text.at(words.copy(text.data(), text.size() - 1)) = '\0'; }
  std::string read() const { return {text.data(), strnlen(text.data(), text.size())}; }
};

Mailbox* own_mailbox = nullptr;  ///< Set in a check's process.

Outcome outcome_of(const std::function<Outcome()>& check) {
  const auto ended = [](Verdict verdict, const std::string& text) {
    const std::string activity = own_mailbox->read();
    return Outcome{verdict, activity.empty() ? text : fmt::format("while {}: {}", activity, text)};
  };
  try {
    return check();
  } catch (const core::Error& error) {
    return ended(error.status() == M3D_FAILED ? Verdict::broken : Verdict::refused, error.what());
  } catch (const std::exception& error) {
    return ended(Verdict::broken, error.what());
  } catch (...) {
    return ended(Verdict::broken, "an exception crossed the ABI");
  }
}

[[noreturn]] void be_the_child(Mailbox& mailbox, int output, const std::function<Outcome()>& check) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core_file{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
  handle_ending_signals(SIG_DFL);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  own_mailbox = &mailbox;
  const Outcome outcome = outcome_of(check);
  mailbox.write(outcome.text);
  mailbox.verdict = outcome.verdict;
  mailbox.done = true;
  std::_Exit(0);
}

/// Collects the start of what a child prints, until it ends, the time is up or a signal comes.
/// True if it has ended. It is not reaped, so that its id still names its group.
bool watch(pid_t child, int output, double timeout, std::string& printed) {
  using Clock = std::chrono::steady_clock;
  constexpr std::size_t most_printed = 2000;
  pollfd source{output, POLLIN, 0};
  for (double waited = 0; waited < timeout && deferred_signal == 0;) {
    const Clock::time_point start = Clock::now();
    siginfo_t state{};
    waitid(P_PID, child, &state, WEXITED | WNOHANG | WNOWAIT);
    const bool ended = state.si_pid != 0;
    if (poll(&source, 1, ended ? 0 : source.fd < 0 ? 1 : 20) > 0) {
      std::array<char, most_printed> chunk{};
      const ssize_t count = read(output, chunk.data(), chunk.size());
      if (count <= 0) source.fd = -1;
      if (count > 0)
        printed.append(chunk.data(), std::min<std::size_t>(count, most_printed - printed.size()));
    }
    if (ended) return true;
    // Time for which the program is suspended does not count.
    waited += std::min(std::chrono::duration<double>(Clock::now() - start).count(), 0.1);
  }
  return false;
}

}  // namespace

Outcome isolated(double timeout, const std::function<Outcome()>& check) {
  const auto cannot_start = [] { return core::failure("cannot start a check: {}", std::strerror(errno)); };
  void* shared = mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw cannot_start();
  const auto unmap = [](Mailbox* memory) { munmap(memory, sizeof(Mailbox)); };
  const std::unique_ptr<Mailbox, decltype(unmap)> mailbox(static_cast<Mailbox*>(shared), unmap);
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw cannot_start();

  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) be_the_child(*mailbox, ends[1], check);
  close(ends[1]);
  if (child < 0) {
    close(ends[0]);
    throw cannot_start();
  }
  setpgid(child, child);  // Whichever of the two is first.
  std::string printed;
  const bool ended = watch(child, ends[0], timeout, printed);
  kill(-child, SIGKILL);  // With whatever the plugin has started.
  kill(child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);
  close(ends[0]);
  if (deferred_signal != 0) throw core::failure("interrupted");
  if (mailbox->done) return {mailbox->verdict, mailbox->read()};

  std::string text = !ended                ? fmt::format("it hung: no result after {} s (--timeout)", timeout)
                     : WIFSIGNALED(status) ? fmt::format("it crashed ({})", strsignal(WTERMSIG(status)))
                                           : fmt::format("it exited with status {}", WEXITSTATUS(status));
  if (const std::string activity = mailbox->read(); !activity.empty()) text += " while " + activity;
  printed.erase(printed.find_last_not_of('\n') + 1);
  return {Verdict::broken, printed.empty() ? text : text + ", and printed:\n" + printed};
}

void attempting(std::string_view activity) {
  if (own_mailbox != nullptr) own_mailbox->write(activity);
}

DeferredSignals::DeferredSignals() {
  handle_ending_signals(defer);
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, a child would leave no status.
}

DeferredSignals::~DeferredSignals() {
  handle_ending_signals(SIG_DFL);
  if (deferred_signal != 0) std::raise(deferred_signal);
}

}  // namespace m3d::checks
