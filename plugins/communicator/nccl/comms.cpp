// Creates non-blocking NCCL communicators, times their work, and aborts them.
#include "comms.hpp"

#include <algorithm>

namespace m3d::nccl {

using collectives::Clock;
using namespace std::chrono_literals;

struct Comms::Comm {
  /// A point on a stream, just after an exchange.
  struct Completion {
    cudaEvent_t event = nullptr;
    uint64_t number = 0;  ///< Of the exchange, from 1. It is 0 once that has finished.
  };

  Comm(std::span<const int32_t> ranks, int member)
      : endpoint{nullptr, member, static_cast<int>(ranks.size())} {
    for (const int32_t rank : ranks) {
      if (rank != ranks[member]) others.push_back(rank);
    }
    for (cudaEvent_t* event : {&oldest.event, &newest.event, &spare})
      cuda::check(cudaEventCreateWithFlags(event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  }
  Comm(const Comm&) = delete;
  Comm& operator=(const Comm&) = delete;
  ~Comm() {
    for (cudaEvent_t event : {oldest.event, newest.event, spare}) cudaEventDestroy(event);
  }

  Endpoint endpoint;
  std::vector<int32_t> others;
  /// The watchdog polls the oldest. When that has finished, the newest takes its place.
  Completion oldest, newest;
  cudaEvent_t spare = nullptr;  ///< Not the watchdog's, so it is recorded without the lock.
};

Comms::Comms(const m3d_job& job, collectives::AbortFlag& abort_flag,
             std::function<void(const Error&)> on_failure)
    : rank_(job.rank), timeout_(job.timeout), abort_flag_(abort_flag), on_failure_(std::move(on_failure)) {
  cuda::check(cudaGetDevice(&gpu_), "cudaGetDevice");
  watchdog_ = std::thread([this] { watch(); });
}

Comms::~Comms() {
  Lock lock(mutex_);
  closing_ = true;
  lock.unlock();
  closed_.notify_one();
  watchdog_.join();
  try {
    lock.lock();
    abort_flag_.check();
    for (const auto& comm : comms_) nccl_.check(nccl_.CommFinalize(comm->endpoint.comm), "ncclCommFinalize");
    for (const auto& comm : comms_) wait_until_ready(lock, *comm, "ncclCommFinalize");
    for (const auto& comm : comms_) nccl_.CommDestroy(comm->endpoint.comm);
  } catch (const std::exception&) {  // This rank's work is over, so only the resources matter.
    lock.unlock();
    abort();
  }
}

Comms::Comm& Comms::open(const ncclUniqueId& id, std::span<const int32_t> ranks, int member) {
  Lock lock(mutex_);
  abort_flag_.check();
  cuda::check(cudaSetDevice(gpu_), "cudaSetDevice");
  Comm& comm = *comms_.emplace_back(std::make_unique<Comm>(ranks, member));
  // Only a communicator that never blocks can be aborted safely.
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  nccl_.check(nccl_.CommInitRankConfig(&comm.endpoint.comm, comm.endpoint.members, id, member, &config),
              "ncclCommInitRankConfig");
  wait_until_ready(lock, comm, "ncclCommInitRankConfig");
  return comm;
}

void Comms::start(Comm& comm, std::span<const m3d_transfer> transfers, const Launch& launch) {
  int gpu = 0;
  cuda::check(cudaGetDevice(&gpu), "cudaGetDevice");
  if (gpu != gpu_) {
    throw bad_input("rank ", rank_, " computes on GPU ", gpu,
                    ", but its launcher's local rank gave NCCL GPU ", gpu_,
                    "; number each node's ranks in rising order");
  }
  Lock lock(mutex_);
  abort_flag_.check();
  issue(comm.endpoint, transfers, cuda::native(launch.stream()));
  wait_until_ready(lock, comm, "NCCL");
}

void Comms::finish(Comm& comm, std::span<const m3d_transfer> transfers, const Launch& launch) {
  cuda::check(cudaEventRecord(comm.spare, cuda::native(launch.stream())), "cudaEventRecord");
  Lock lock(mutex_);
  uint64_t last = 0;
  for (const auto& other : comms_) last = std::max({last, other->oldest.number, other->newest.number});
  if (last == 0) deadline_ = collectives::Deadline(timeout_);
  Comm::Completion& completion = comm.oldest.number == 0 ? comm.oldest : comm.newest;
  std::swap(completion.event, comm.spare);
  completion.number = last + 1;
  lock.unlock();
  complete(comm.endpoint, transfers, launch);
}

void Comms::abort() {
  const Lock lock(mutex_);
  // As a group, since each abort waits for the GPU, which the others' kernels may hold.
  nccl_.GroupStart();
  // Even there, an abort first waits for its communicator's call in progress, so that one comes last.
  for (const bool even_in_progress : {false, true}) {
    for (const auto& comm : comms_) {
      if (comm->endpoint.comm == nullptr) continue;
      ncclResult_t state = ncclSuccess;
      nccl_.CommGetAsyncError(comm->endpoint.comm, &state);
      if (state != ncclInProgress || even_in_progress)
        nccl_.CommAbort(std::exchange(comm->endpoint.comm, nullptr));
    }
  }
  nccl_.GroupEnd();
}

ncclResult_t Comms::state_of(const Comm& comm, const char* what) const {
  ncclResult_t state = ncclSuccess;
  nccl_.check(nccl_.CommGetAsyncError(comm.endpoint.comm, &state), "ncclCommGetAsyncError");
  nccl_.check(state, what);
  return state;
}

void Comms::wait_until_ready(Lock& lock, const Comm& comm, const char* what) {
  const Clock::time_point start = Clock::now();
  const collectives::Deadline deadline(timeout_);
  while (state_of(comm, what) == ncclInProgress) {
    const Clock::time_point now = Clock::now();
    if (deadline.passed()) throw collectives::timed_out(rank_, timeout_, comm.others);
    lock.unlock();
    // A launch takes microseconds, and making connections seconds.
    now - start < 1ms ? std::this_thread::yield() : std::this_thread::sleep_for(200us);
    lock.lock();
    abort_flag_.check();
  }
}

void Comms::inspect() {
  abort_flag_.check();
  const Comm* longest = nullptr;
  for (const auto& comm : comms_) {
    if (comm->endpoint.comm != nullptr) state_of(*comm, "NCCL");
    while (comm->oldest.number != 0) {
      const cudaError_t status = cudaEventQuery(comm->oldest.event);
      if (status == cudaErrorNotReady) break;
      cuda::check(status, "work on the GPU");
      comm->oldest.number = 0;
      std::swap(comm->oldest, comm->newest);
      deadline_ = collectives::Deadline(timeout_);
    }
    if (comm->oldest.number != 0 && (longest == nullptr || comm->oldest.number < longest->oldest.number))
      longest = comm.get();
  }
  if (longest != nullptr && deadline_.passed())
    throw collectives::timed_out(rank_, timeout_, longest->others);
}

void Comms::watch() {
  try {
    cuda::check(cudaSetDevice(gpu_), "cudaSetDevice");
    Lock lock(mutex_);
    while (!closed_.wait_for(lock, 50ms, [&] { return closing_; })) inspect();
  } catch (const Error& error) {
    const bool first = !abort_flag_.raised();
    abort_flag_.raise(error.status(), error.what());
    if (first) on_failure_(error);
    abort();
  }
}

}  // namespace m3d::nccl
