// Loads NCCL with dlopen, and checks its version.
#include "library.hpp"

#include <dlfcn.h>

#include <m3d/error.hpp>

#if !defined(M3D_NCCL_LIBRARY)
#define M3D_NCCL_LIBRARY "libnccl.so.2"
#endif

namespace m3d::nccl {
namespace {

/// 2.26 first lets several communicators work on one GPU at once. But it keeps a call that is in progress in
/// the caller's thread-local memory, which finalizing or aborting another communicator then overwrites.
constexpr int oldest_version = NCCL_VERSION(2, 27, 0);

Library load() {
  void* handle = dlopen(M3D_NCCL_LIBRARY, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw declined("NCCL is not installed: ", dlerror());
  Library library{};
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    if (function == nullptr)
      throw declined(M3D_NCCL_LIBRARY " lacks ", name, "; m3d needs NCCL 2.27 or later");
  };
#define M3D_NCCL_FIND(name) find(library.name, "nccl" #name);
  M3D_NCCL_FUNCTIONS(M3D_NCCL_FIND)
  int version = 0;
  library.check(library.GetVersion(&version), "ncclGetVersion");
  if (version < oldest_version)
    throw declined("this is NCCL ", version / 10000, '.', version / 100 % 100,
                   ", and m3d needs 2.27 or later");
  return library;
}

}  // namespace

const Library& Library::get() {
  static const Library library = load();
  return library;
}

void Library::check(ncclResult_t result, const char* what) const {
  if (result == ncclSuccess || result == ncclInProgress) return;
  const std::string_view detail = GetLastError(nullptr);
  throw failure(what, " failed: ", GetErrorString(result),
                detail.empty() ? "" : "; NCCL's last warning: ", detail);
}

}  // namespace m3d::nccl
