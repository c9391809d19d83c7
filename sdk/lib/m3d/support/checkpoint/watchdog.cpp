#include <fmt/core.h>

#include <future>
#include <m3d/support/checkpoint/file.hpp>
#include <m3d/support/checkpoint/watchdog.hpp>
#include <utility>

namespace m3d::checkpoint {

void watch_disk(double timeout, int rank, const std::string& what, const std::function<void()>& work) {
  std::future<void> watcher;
  std::promise<void> alive;  // Its end, which comes first, wakes the watcher.
  watcher = std::async(std::launch::async, [&, ended = alive.get_future()] {
    // It counts pauses instead of reading a clock, so time spent suspended is not held against the disk.
    constexpr std::chrono::duration<double> pause(0.1);
    double waited = 0;
    for (uint64_t seen = 0; ended.wait_for(pause) == std::future_status::timeout;) {
      const uint64_t calls = completed_file_calls;
      waited = std::exchange(seen, calls) == calls ? waited + pause.count() : 0;
      if (waited <= timeout) continue;
      std::fputs(
          fmt::format("rank {} waited {} s (run.timeout) for the disk to {}\n", rank, timeout, what).c_str(),
          stderr);
      std::_Exit(1);
    }
  });
  work();
}

}  // namespace m3d::checkpoint
