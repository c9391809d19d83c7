// A rank's worker threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace m3d::os {

/// The cores that this process may use, given its affinity and its control group's quota.
int usable_cores();

/// Runs loops on the calling thread and `threads - 1` others. See m3d_threads.
///
/// A step is hundreds of short loops, so idle workers spin briefly before they sleep. A loop never
/// waits for a worker that has not joined it, so a busy machine slows a run but does not stall it.
class ThreadPool {
 public:
  using Body = void (*)(void* argument, int64_t index, int32_t worker);

  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop(); }

  int count() const { return static_cast<int>(workers_.size()) + 1; }
  void parallel_for(int64_t count, Body body, void* argument);

 private:
  /// The indices that a worker takes first. So in loop after loop it gets the same rows, which are still in
  /// its own cache. Fetching them from another chiplet's is slower than from memory.
  struct alignas(64) Share {
    std::atomic<int64_t> next{0};
    int64_t end = 0;
  };

  void work(int32_t worker);
  void take_indices(int32_t worker);
  void stop();

  Body body_ = nullptr;
  void* argument_ = nullptr;
  std::vector<Share> shares_;
  std::atomic<bool> busy_{false};
  std::atomic<bool> stopping_{false};
  alignas(64) std::atomic<uint32_t> generation_{0};  ///< Odd while a loop is open to workers.
  alignas(64) std::atomic<uint32_t> inside_{0};      ///< Workers that may be reading the loop.
  std::vector<std::thread> workers_;
};

}  // namespace m3d::os
