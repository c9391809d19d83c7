// A disk with faults, for LD_PRELOAD. Variables choose them:
//
// - DISK_HANGS_ON: to open a path with that text never returns.
// - DISK_IS_NFS: the process has the name cache of an NFS client (nfs(5), "Directory entry caching"). A
//   folder's path goes on leading to that folder after another client has renamed it. A name that was absent
//   stays so until its folder is opened. The process sees its own renames.
// - DISK_HAS_NO_LOCKS: flock fails, as on Lustre without its option.
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>

namespace {

namespace fs = std::filesystem;

template <class Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

struct NameCache {
  std::mutex mutex;
  std::map<fs::path, int> folders;
  std::set<fs::path> absent;
};

NameCache& cache() {
  static auto* const names = new NameCache;  // It outlasts every other thread.
  return *names;
}

void forget(const char* path, bool even_a_folder = false) {
  const std::lock_guard lock(cache().mutex);
  if (even_a_folder) cache().folders.erase(path);
  cache().absent.erase(path);
}

int open_through_cache(const fs::path& path, int flags, mode_t mode) {
  const auto open_at = real<int(int, const char*, int, ...)>("openat");
  NameCache& names = cache();
  const std::lock_guard lock(names.mutex);
  fs::path above;
  for (const fs::path& part : path) {
    above /= part;
    if (!names.absent.contains(above) || (above == path && (flags & O_CREAT) != 0)) continue;
    errno = ENOENT;
    return -1;
  }
  if (!names.folders.contains(path.parent_path())) {
    if (const int folder = open_at(AT_FDCWD, path.parent_path().c_str(), O_PATH); folder >= 0)
      names.folders[path.parent_path()] = folder;
  }
  const auto folder = names.folders.find(path.parent_path());
  const int opened = folder != names.folders.end()
                         ? open_at(folder->second, path.filename().c_str(), flags, mode)
                         : open_at(AT_FDCWD, path.c_str(), flags, mode);
  if (opened >= 0) {
    std::erase_if(names.absent,
                  [&](const fs::path& name) { return name == path || name.parent_path() == path; });
  } else if (errno == ENOENT) {
    fs::path first = path;
    while (first.has_parent_path() && access(first.parent_path().c_str(), F_OK) != 0)
      first = first.parent_path();
    names.absent.insert(first);
    errno = ENOENT;
  }
  return opened;
}

int open_with_faults(int folder, const char* path, int flags, mode_t mode) {
  const char* hanging = std::getenv("DISK_HANGS_ON");
  while (hanging != nullptr && std::string_view(path).find(hanging) != std::string_view::npos) pause();
  const fs::path normal = fs::path(path).lexically_normal();
  if (normal == ".") forget("runs");
  if (std::getenv("DISK_IS_NFS") != nullptr && folder == AT_FDCWD && normal.native().starts_with("runs"))
    return open_through_cache(normal, flags, mode);
  return real<int(int, const char*, int, ...)>("openat")(folder, path, flags, mode);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return open_with_faults(AT_FDCWD, path, flags, mode);
}

int openat(int folder, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return open_with_faults(folder, path, flags, mode);
}

int rename(const char* from, const char* to) noexcept {
  for (const char* path : {from, to}) forget(path, true);
  return real<int(const char*, const char*)>("rename")(from, to);
}

int mkdir(const char* path, mode_t mode) {
  forget(path);
  return real<int(const char*, mode_t)>("mkdir")(path, mode);
}

int flock(int descriptor, int operation) {
  if (std::getenv("DISK_HAS_NO_LOCKS") == nullptr) return real<int(int, int)>("flock")(descriptor, operation);
  errno = ENOSYS;
  return -1;
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
