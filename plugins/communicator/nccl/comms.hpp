// A rank's NCCL communicators, and their watchdog thread.
//
// NCCL's kernels wait for their peers for ever, and so would a host that waits for the stream. The watchdog
// ends them when one reports an error, when none finishes within the timeout, or when the abort flag is
// raised. The stream then goes on with garbage, so the abort flag is always raised first, and fails every
// later exchange.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <m3d/collectives/transport.hpp>
#include <thread>

#include "transfers.hpp"

namespace m3d::nccl {

class Comms {
 public:
  struct Comm;

  /// For the calling thread's GPU. `on_failure` tells the other ranks of what the watchdog finds.
  Comms(const m3d_job& job, collectives::AbortFlag& abort_flag, std::function<void(const Error&)> on_failure);
  ~Comms();

  /// All of `ranks` call it, with one id.
  Comm& open(const ncclUniqueId& id, std::span<const int32_t> ranks, int member);
  /// Returns once NCCL's kernels are on the stream.
  void start(Comm& comm, std::span<const m3d_transfer> transfers, const Launch& launch);
  /// Follows `start`: has the watchdog time those kernels, and queues the rest of the exchange.
  void finish(Comm& comm, std::span<const m3d_transfer> transfers, const Launch& launch);
  /// Ends all work. The abort flag must have been raised, and the other ranks told: NCCL may wait for them to
  /// abort.
  void abort();

 private:
  using Lock = std::unique_lock<std::mutex>;

  /// Waits until NCCL has finished a call in the background, letting others have the lock meanwhile.
  void wait_until_ready(Lock& lock, const Comm& comm, const char* what);
  ncclResult_t state_of(const Comm& comm, const char* what) const;
  void watch();
  /// Throws if some work has failed or is overdue.
  void inspect();

  const Library& nccl_ = Library::get();
  int32_t rank_;
  double timeout_;
  int gpu_ = 0;
  collectives::AbortFlag& abort_flag_;
  std::function<void(const Error&)> on_failure_;

  /// Held in every call of NCCL, since none may overlap with an abort. Never held while work is queued: that
  /// waits for the GPU if a queue is full or a kernel is not loaded yet, and only an abort may end the wait.
  std::mutex mutex_;
  std::deque<std::unique_ptr<Comm>> comms_;
  collectives::Deadline deadline_{0};  ///< For the next sign of progress.
  bool closing_ = false;
  std::condition_variable closed_;
  std::thread watchdog_;
};

}  // namespace m3d::nccl
