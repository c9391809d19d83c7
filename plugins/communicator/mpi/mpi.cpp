// The communicator for mpirun. MPI carries only point-to-point messages, from which m3d/collectives/group.hpp
// builds the collectives. MPI's own have no bf16, and round differently from one another.
#include <dlfcn.h>
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <future>
#include <m3d/collectives/group.hpp>
#include <m3d/communicator.hpp>
#include <thread>

namespace {

using m3d::collectives::Deadline;

void check(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw m3d::failure("MPI failed: ", text.data());
}

/// Serializes the calls of MPI. After a failure it refuses all, since MPI cannot withdraw a
/// request, and any call might write to the memory of one that was abandoned.
struct MpiCalls {
  template <class Function, class... Arguments>
  void call(Function function, Arguments... arguments) {
    const std::lock_guard lock(mutex);
    abort_flag.check();
    check(function(arguments...));
  }

  std::mutex mutex;
  m3d::collectives::AbortFlag abort_flag;
};

/// A group is a tag: two ranks share at most one group of each id.
class MpiTransport : public m3d::collectives::Transport {
 public:
  MpiTransport(MpiCalls& mpi, int tag, std::span<const int32_t> ranks, bool synchronous)
      : mpi_(mpi), tag_(tag), ranks_(ranks.begin(), ranks.end()), synchronous_(synchronous) {}

  void send(std::size_t request, int member, std::span<const std::byte> bytes) override {
    mpi_.call(synchronous_ ? MPI_Issend : MPI_Isend, bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE,
              ranks_[member], tag_, MPI_COMM_WORLD, &m3d::collectives::entry(requests_, request));
  }
  void receive(std::size_t request, int member, std::span<std::byte> bytes) override {
    mpi_.call(MPI_Irecv, bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, ranks_[member], tag_,
              MPI_COMM_WORLD, &m3d::collectives::entry(requests_, request));
  }
  bool test(std::size_t request, const Deadline& /*deadline*/) override {
    int done = 0;
    mpi_.call(MPI_Test, &requests_[request], &done, MPI_STATUS_IGNORE);
    return done != 0;
  }
  void cancel(const char* reason) noexcept override {
    const std::lock_guard lock(mpi_.mutex);
    mpi_.abort_flag.raise(M3D_FAILED, reason);
  }

 private:
  MpiCalls& mpi_;
  int tag_;
  std::vector<int32_t> ranks_;
  bool synchronous_;
  std::vector<MPI_Request> requests_;
};

/// Whether srun has set up a process manager that this MPI can use. Without one, MPI_Init may end
/// the process instead of failing.
bool srun_offers_mpi() {
#ifdef OPEN_MPI
  return std::getenv("PMIX_RANK") != nullptr;
#else
  return std::getenv("PMIX_RANK") != nullptr || std::getenv("PMI_RANK") != nullptr;
#endif
}

/// Some MPIs load components that expect to find the library's symbols without linking to it.
void share_symbols() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&MPI_Init_thread), &library) == 0) return;
  dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
}

std::string library_name() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string name = text.data();
  return name.substr(0, name.find_first_of(",\n"));
}

class Mpi : public m3d::collectives::Communicator {
 public:
  explicit Mpi(const m3d::Context& context)
      : Communicator(context), synchronous_(context["synchronous"].boolean()) {}

  /// After a failure the others may never finalize, so this one exits without, and mpirun kills them.
  ~Mpi() override {
    if (started_ && !mpi_.abort_flag.raised() && std::uncaught_exceptions() == 0) {
      within_timeout("finish", [] { return MPI_Finalize(); });
    }
  }

  void connect(const m3d_job& job) {
    const std::string_view launcher = job.launcher;
    if (launcher == "threads" || launcher == "torchrun") {
      throw m3d::declined("MPI cannot join ranks that were started by ",
                          job.shared != nullptr ? "--ranks" : launcher);
    }
    if (launcher == "slurm" && job.demanded == 0 && !srun_offers_mpi()) {
      throw m3d::declined("srun did not set up MPI; --mpi=pmix does");
    }
    rank_ = job.rank;
    timeout_ = job.timeout;
    start();
    int rank = 0;
    int ranks = 0;
    check(MPI_Comm_rank(MPI_COMM_WORLD, &rank));
    check(MPI_Comm_size(MPI_COMM_WORLD, &ranks));
    if (rank != job.rank || ranks != job.ranks) {
      throw m3d::bad_input("the launcher (", launcher, ") made this rank ", job.rank, " of ", job.ranks,
                           ", but MPI counts it as rank ", rank, " of ", ranks, "; use the mpirun of ",
                           library_name(), ", which m3d was built with");
    }
    join(job, mpi_.abort_flag);
  }

  void abort(m3d_status status, const char* reason) {
    const std::lock_guard lock(mpi_.mutex);
    mpi_.abort_flag.raise(status, reason);
    std::fflush(nullptr);
    MPI_Abort(MPI_COMM_WORLD, status == M3D_BAD_INPUT ? 2 : 1);
  }

 private:
  void start() {
    int done = 0;
    int level = 0;
    check(MPI_Finalized(&done));
    if (done != 0) throw m3d::failure("MPI has ended in this process, and cannot start again");
    check(MPI_Initialized(&done));
    if (done == 0) {
      share_symbols();
      check(within_timeout("start",
                           [&] { return MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level); }));
      started_ = true;
    }
    check(MPI_Query_thread(&level));
    if (level < MPI_THREAD_SERIALIZED) throw m3d::failure(library_name(), " lacks MPI_THREAD_SERIALIZED");
    check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
  }

  /// Puts a timeout on a call that waits for all ranks and cannot be interrupted.
  template <class Body>
  int within_timeout(const char* what, const Body& body) const {
    std::promise<void> returned;
    const std::jthread watch([&, future = returned.get_future()] {
      for (const Deadline deadline(timeout_); !deadline.passed();) {
        if (future.wait_for(Deadline::tick) == std::future_status::ready) return;
      }
      std::fprintf(stderr, "rank %d waited %g s (run.timeout) for the others to %s MPI\n", rank_, timeout_,
                   what);
      std::fflush(nullptr);
      std::_Exit(1);
    });
    const int code = body();
    returned.set_value();
    return code;
  }

  std::unique_ptr<m3d::collectives::Transport> create_transport(int32_t id, std::span<const int32_t> ranks,
                                                                int /*member*/) override {
    return std::make_unique<MpiTransport>(mpi_, id, ranks, synchronous_);
  }

  bool synchronous_;
  bool started_ = false;
  int rank_ = 0;
  double timeout_ = 0;
  MpiCalls mpi_;
};

}  // namespace

M3D_COMMUNICATOR("mpi", Mpi);
