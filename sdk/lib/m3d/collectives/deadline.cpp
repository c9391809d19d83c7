// The clock of timeouts: a thread that counts the time for which the process has run.
#include <algorithm>
#include <atomic>
#include <m3d/collectives/deadline.hpp>
#include <mutex>
#include <thread>

namespace m3d::collectives {
namespace {

using Seconds = std::chrono::duration<double>;

std::atomic<double> seconds_running = 0;

/// A sleep that took far longer than was asked spanned a suspension, and counts as two ticks.
[[noreturn]] void count_running_time() {
  for (auto before = std::chrono::steady_clock::now();;) {
    std::this_thread::sleep_for(Deadline::tick);
    const auto now = std::chrono::steady_clock::now();
    seconds_running += std::min<Seconds>(now - before, 2 * Deadline::tick).count();
    before = now;
  }
}

}  // namespace

// The clock may be up to a tick behind.
Deadline::Deadline(double seconds) : end_(seconds_running + Seconds(tick).count() + seconds) {
  static std::once_flag started;
  // It may outlive every communicator, since plugins are never unloaded.
  std::call_once(started, [] { std::thread(count_running_time).detach(); });
}

bool Deadline::passed() const { return seconds_running >= end_; }

}  // namespace m3d::collectives
