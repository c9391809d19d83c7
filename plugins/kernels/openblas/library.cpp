// Loads OpenBLAS with dlopen, so that it starts no threads.
#include "library.hpp"

#include <dlfcn.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <m3d/error.hpp>

namespace m3d::openblas {
namespace {

constexpr const char* file = "libopenblas.so.0";

/// While it lives, this thread may run on one core only. OpenBLAS starts no more threads than the one that
/// loads it has cores, and counts that one among them. Setting OPENBLAS_NUM_THREADS would do the same, but
/// would race with other threads that read the environment.
class OneCore {
 public:
  OneCore() {
    Cores one{};
    CPU_SET_S(sched_getcpu(), sizeof one, one.data());
    pinned_ = sched_getaffinity(0, sizeof allowed_, allowed_.data()) == 0 &&
              sched_setaffinity(0, sizeof one, one.data()) == 0;
  }
  OneCore(const OneCore&) = delete;
  OneCore& operator=(const OneCore&) = delete;
  ~OneCore() {
    if (pinned_) sched_setaffinity(0, sizeof allowed_, allowed_.data());
  }

 private:
  using Cores = std::array<cpu_set_t, 8>;  ///< Linux has at most 8,192.

  Cores allowed_{};
  bool pinned_ = false;
};

void* load() {
  const OneCore alone;
  void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw bad_input("cannot load ", dlerror(), "; install OpenBLAS, or add its folder to LD_LIBRARY_PATH");
  }
  return library;
}

template <class Function>
Function* find(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) throw bad_input("needs ", name, ", which ", file, " lacks");
  return reinterpret_cast<Function*>(symbol);
}

/// Each caller takes a buffer from a table, whose size follows from the build's MAX_THREADS. A serial build
/// states no such number. It guards the table only if it was built with USE_LOCKING, which older releases
/// do not report, and else gives wrong results to threads that call it at once.
int safe_callers(const std::string& build) {
  constexpr std::string_view key = "MAX_THREADS=";
  const std::size_t at = build.find(key);
  return at == std::string::npos ? 1 : std::max(std::atoi(build.c_str() + at + key.size()), 1);
}

}  // namespace

Library& Library::instance() {
  static Library library;
  return library;
}

Library::Library() {
  void* library = load();
  gemms_ = {find<decltype(cblas_sgemm)>(library, "cblas_sgemm"),
            find<decltype(cblas_dgemm)>(library, "cblas_dgemm")};
  const std::string build = find<decltype(openblas_get_config)>(library, "openblas_get_config")();
  if ((build.find("USE64BITINT") != std::string::npos) != (sizeof(blasint) == 8)) {
    throw bad_input("was built for ", 8 * sizeof(blasint), "-bit integers, but ", file, " is ", build);
  }
  most_callers_ = safe_callers(build);
  // Something else may have loaded it first, with its threads.
  find<decltype(openblas_set_num_threads)>(library, "openblas_set_num_threads")(1);
  if (find<decltype(openblas_get_parallel)>(library, "openblas_get_parallel")() == OPENBLAS_OPENMP)
    set_openmp_threads_ = find<void(int)>(library, "omp_set_num_threads");
}

void Library::enter() {
  // That build asks OpenMP at each call, and OpenMP keeps a number for each thread.
  if (set_openmp_threads_ != nullptr) set_openmp_threads_(1);
  std::unique_lock lock(mutex_);
  left_.wait(lock, [&] { return callers_ < most_callers_; });
  ++callers_;
}

void Library::leave() {
  const std::lock_guard lock(mutex_);
  --callers_;
  left_.notify_one();
}

}  // namespace m3d::openblas
