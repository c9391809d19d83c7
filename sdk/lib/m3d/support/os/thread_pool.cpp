#include <algorithm>
#include <chrono>
#include <cmath>
#include <m3d/error.hpp>
#include <m3d/support/os/resources.hpp>
#include <m3d/support/os/thread_pool.hpp>

namespace m3d::os {
namespace {

/// Waits until `value` is no longer `old`: it spins, yields, and at last sleeps.
void await_change(const std::atomic<uint32_t>& value, uint32_t old) {
  for (int spin = 0; spin < 2000; ++spin) {
    if (value.load() != old) return;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
  while (std::chrono::steady_clock::now() < deadline) {
    if (value.load() != old) return;
    std::this_thread::yield();
  }
  value.wait(old);
}

}  // namespace

int usable_cores() {
  int cores = os::allowed_cores();
  for (const os::CpuQuota& quota : os::cpu_quotas())
    cores = static_cast<int>(std::min<double>(cores, std::ceil(quota.cores)));
  return std::max(cores, 1);
}

ThreadPool::ThreadPool(int threads) : shares_(std::max(threads, 1)) {
  try {
    for (int32_t worker = 1; worker < threads; ++worker)
      workers_.emplace_back([this, worker] { work(worker); });
  } catch (const std::system_error& error) {
    stop();
    throw bad_input("cannot start ", threads, " threads (", error.what(), "); lower run.threads");
  }
}

void ThreadPool::stop() {
  stopping_ = true;
  generation_ += 2;
  generation_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::take_indices(int32_t worker) {
  for (std::size_t turn = 0; turn < shares_.size(); ++turn) {
    Share& share = shares_[(worker + turn) % shares_.size()];
    // The plain read keeps a finished share's line in everyone's cache.
    for (int64_t index = 0; share.next < share.end && (index = share.next++) < share.end;)
      body_(argument_, index, worker);
  }
}

void ThreadPool::work(int32_t worker) {
  for (uint32_t seen = 0;;) {
    await_change(generation_, seen);
    seen = generation_;
    if (stopping_) return;
    if (seen % 2 == 0) continue;
    // The caller closes the loop and then waits for `inside_`, so the loop is still there if it
    // is open after this increment.
    ++inside_;
    if (generation_ == seen) take_indices(worker);
    if (--inside_ == 0) inside_.notify_one();
  }
}

void ThreadPool::parallel_for(int64_t count, Body body, void* argument) {
  if (count <= 1 || workers_.empty() || busy_.exchange(true)) {
    for (int64_t index = 0; index < count; ++index) body(argument, index, 0);
    return;
  }
  body_ = body;
  argument_ = argument;
  const int64_t parts = std::ssize(shares_);
  for (int64_t part = 0, first = 0; part < parts; ++part) {
    shares_[part].next.store(first, std::memory_order_relaxed);
    shares_[part].end = first += count / parts + (part < count % parts ? 1 : 0);
  }
  ++generation_;
  generation_.notify_all();
  take_indices(0);
  ++generation_;
  for (uint32_t inside = inside_; inside != 0; inside = inside_) await_change(inside_, inside);
  busy_ = false;
}

}  // namespace m3d::os
