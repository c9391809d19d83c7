#include "tools/m3d/signals.hpp"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <span>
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

/// The folder of the innermost plugin on this thread's stack, or "". The heap may be broken, so it is not
/// used.
std::string_view innermost_plugin() {
  std::array<void*, 64> frames{};
  for (void* frame : std::span(frames).first(backtrace(frames.data(), frames.size()))) {
    Dl_info library{};
    if (dladdr(frame, &library) == 0 || library.dli_fname == nullptr) continue;
    const std::string_view file = library.dli_fname;
    if (file.ends_with("/plugin.so") || file.ends_with("/cuda.so")) return file.substr(0, file.rfind('/'));
  }
  return "";
}

void on_crash(int number) {
  const auto say = [](std::initializer_list<std::string_view> parts) {
    for (const std::string_view part : parts) {
      if (write(STDERR_FILENO, part.data(), part.size()) < 0) return;
    }
  };
  say({"\nm3d crashed (", sigdescr_np(number), ")"});
  if (const std::string_view folder = innermost_plugin(); !folder.empty())
    say({" in or below the plugin in ", folder, "; `m3d check plugin` on that folder may find the cause"});
  say({"\n"});
  std::raise(number);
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

void name_plugins_that_crash() {
  innermost_plugin();  // The first call loads the unwinder, which a handler must not do.
  struct sigaction action {};
  action.sa_handler = on_crash;
  action.sa_flags = SA_RESETHAND;
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT}) {
    // A sanitizer's own report says more.
    if (struct sigaction earlier{};
        sigaction(number, nullptr, &earlier) == 0 && earlier.sa_handler == SIG_DFL)
      sigaction(number, &action, nullptr);
  }
}

}  // namespace m3d::cli
