#include "channels.hpp"

#include <algorithm>

namespace m3d::nccl {

using exchange::Clock;
using namespace std::chrono_literals;

struct Channels::Channel {
  /// A point on a stream, just after an exchange.
  struct Mark {
    cudaEvent_t event = nullptr;
    uint64_t number = 0;  ///< Of the exchange, from 1. It is 0 once that has finished.
  };

  Channel(std::span<const int32_t> ranks, int member) : end{nullptr, member, static_cast<int>(ranks.size())} {
    for (const int32_t rank : ranks) {
      if (rank != ranks[member]) others.push_back(rank);
    }
    for (cudaEvent_t* event : {&oldest.event, &newest.event, &spare})
      cuda::check(cudaEventCreateWithFlags(event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() {
    for (cudaEvent_t event : {oldest.event, newest.event, spare}) cudaEventDestroy(event);
  }

  Endpoint end;
  std::vector<int32_t> others;
  /// The watcher waits for the oldest, and then for what is the newest by then.
  Mark oldest, newest;
  cudaEvent_t spare = nullptr;  ///< Not the watcher's, so it is recorded without the lock.
};

Channels::Channels(const m3d_job& job, exchange::Alarm& alarm, std::function<void(const Error&)> on_failure)
    : rank_(job.rank), timeout_(job.timeout), alarm_(alarm), on_failure_(std::move(on_failure)) {
  cuda::check(cudaGetDevice(&gpu_), "cudaGetDevice");
  watcher_ = std::thread([this] { watch(); });
}

Channels::~Channels() {
  Lock lock(mutex_);
  closing_ = true;
  lock.unlock();
  closed_.notify_one();
  watcher_.join();
  try {
    lock.lock();
    alarm_.check();
    for (const auto& channel : channels_)
      nccl_.check(nccl_.CommFinalize(channel->end.comm), "ncclCommFinalize");
    for (const auto& channel : channels_) settle(lock, *channel, "ncclCommFinalize");
    for (const auto& channel : channels_) nccl_.CommDestroy(channel->end.comm);
  } catch (const std::exception&) {  // This rank's work is over, so only the resources matter.
    lock.unlock();
    abort();
  }
}

Channels::Channel& Channels::open(const ncclUniqueId& id, std::span<const int32_t> ranks, int member) {
  Lock lock(mutex_);
  alarm_.check();
  cuda::check(cudaSetDevice(gpu_), "cudaSetDevice");
  Channel& channel = *channels_.emplace_back(std::make_unique<Channel>(ranks, member));
  // Only a communicator that never blocks can be aborted safely.
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  nccl_.check(nccl_.CommInitRankConfig(&channel.end.comm, channel.end.members, id, member, &config),
              "ncclCommInitRankConfig");
  settle(lock, channel, "ncclCommInitRankConfig");
  return channel;
}

void Channels::start(Channel& channel, std::span<const m3d_transfer> transfers, const Launch& launch) {
  int gpu = 0;
  cuda::check(cudaGetDevice(&gpu), "cudaGetDevice");
  if (gpu != gpu_) {
    throw bad_input("rank ", rank_, " computes on GPU ", gpu,
                    ", but its launcher's local rank gave NCCL GPU ", gpu_,
                    "; number each node's ranks in rising order");
  }
  Lock lock(mutex_);
  alarm_.check();
  issue(channel.end, transfers, cuda::native(launch.stream()));
  settle(lock, channel, "NCCL");
}

void Channels::finish(Channel& channel, std::span<const m3d_transfer> transfers, const Launch& launch) {
  cuda::check(cudaEventRecord(channel.spare, cuda::native(launch.stream())), "cudaEventRecord");
  Lock lock(mutex_);
  uint64_t last = 0;
  for (const auto& other : channels_) last = std::max({last, other->oldest.number, other->newest.number});
  if (last == 0) deadline_ = exchange::Deadline(timeout_);
  Channel::Mark& mark = channel.oldest.number == 0 ? channel.oldest : channel.newest;
  std::swap(mark.event, channel.spare);
  mark.number = last + 1;
  lock.unlock();
  complete(channel.end, transfers, launch);
}

void Channels::abort() {
  const Lock lock(mutex_);
  // As a group, since each abort waits for the GPU, which the others' kernels may hold.
  nccl_.GroupStart();
  // Even there, an abort first waits for its communicator's call in progress, so that one comes last.
  for (const bool even_in_progress : {false, true}) {
    for (const auto& channel : channels_) {
      if (channel->end.comm == nullptr) continue;
      ncclResult_t state = ncclSuccess;
      nccl_.CommGetAsyncError(channel->end.comm, &state);
      if (state != ncclInProgress || even_in_progress)
        nccl_.CommAbort(std::exchange(channel->end.comm, nullptr));
    }
  }
  nccl_.GroupEnd();
}

ncclResult_t Channels::state_of(const Channel& channel, const char* what) const {
  ncclResult_t state = ncclSuccess;
  nccl_.check(nccl_.CommGetAsyncError(channel.end.comm, &state), "ncclCommGetAsyncError");
  nccl_.check(state, what);
  return state;
}

void Channels::settle(Lock& lock, const Channel& channel, const char* what) {
  const Clock::time_point start = Clock::now();
  const exchange::Deadline deadline(timeout_);
  while (state_of(channel, what) == ncclInProgress) {
    const Clock::time_point now = Clock::now();
    if (deadline.passed()) throw exchange::timed_out(rank_, timeout_, channel.others);
    lock.unlock();
    // A launch takes microseconds, and making connections seconds.
    now - start < 1ms ? std::this_thread::yield() : std::this_thread::sleep_for(200us);
    lock.lock();
    alarm_.check();
  }
}

void Channels::inspect() {
  alarm_.check();
  const Channel* longest = nullptr;
  for (const auto& channel : channels_) {
    if (channel->end.comm != nullptr) state_of(*channel, "NCCL");
    while (channel->oldest.number != 0) {
      const cudaError_t status = cudaEventQuery(channel->oldest.event);
      if (status == cudaErrorNotReady) break;
      cuda::check(status, "work on the GPU");
      channel->oldest.number = 0;
      std::swap(channel->oldest, channel->newest);
      deadline_ = exchange::Deadline(timeout_);
    }
    if (channel->oldest.number != 0 &&
        (longest == nullptr || channel->oldest.number < longest->oldest.number))
      longest = channel.get();
  }
  if (longest != nullptr && deadline_.passed()) throw exchange::timed_out(rank_, timeout_, longest->others);
}

void Channels::watch() {
  try {
    cuda::check(cudaSetDevice(gpu_), "cudaSetDevice");
    Lock lock(mutex_);
    while (!closed_.wait_for(lock, 50ms, [&] { return closing_; })) inspect();
  } catch (const Error& error) {
    const bool first = !alarm_.raised();
    alarm_.raise(error.status(), error.what());
    if (first) on_failure_(error);
    abort();
  }
}

}  // namespace m3d::nccl
