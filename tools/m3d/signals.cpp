#include "tools/m3d/signals.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <string_view>

namespace m3d::cli {
namespace {

/// Unlike the C++ clocks, this is safe in a signal handler.
double seconds() noexcept {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

/// One Ctrl-C can arrive twice: from the terminal, and passed on by the program that started this one.
constexpr double echo_seconds = 0.1;

std::atomic<bool> signalled = false;
std::atomic<double> first_interrupt = 0;

void on_signal(int number) {
  const int saved = errno;
  double first = 0;
  if (number == SIGINT && !first_interrupt.compare_exchange_strong(first, seconds()) &&
      seconds() - first > echo_seconds) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
  constexpr std::string_view notice = "\nsaving and stopping after this step; a second Ctrl-C ends at once\n";
  constexpr std::string_view other = "\ngot a signal: saving and stopping after this step\n";
  if (!signalled.exchange(true)) {
    const std::string_view text = number == SIGINT ? notice : other;
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
  }
  errno = saved;
}

}  // namespace

void catch_signals() {
  struct sigaction action {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU}) sigaction(number, &action, nullptr);
  // Under nohup, the run goes on.
  if (struct sigaction inherited{};
      sigaction(SIGHUP, nullptr, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
    sigaction(SIGHUP, &action, nullptr);
}

void survive_failed_writes() {
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
}

void fill_closed_streams() {
  // It takes the lowest free number. Writes to it fail, as they did while it was closed.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

bool was_signalled() { return signalled; }

}  // namespace m3d::cli
