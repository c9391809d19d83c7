// Finds the cache's folder, names its entries, and locks them with flock.
#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <cstdlib>
#include <m3d/support/io/cache.hpp>

namespace m3d::io {
namespace {

std::filesystem::path variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// 0, or the reason why the lock was not taken.
int lock(const Descriptor& file, int operation) {
  while (flock(file.get(), operation) != 0) {
    if (errno != EINTR) return errno;
  }
  return 0;
}

}  // namespace

std::filesystem::path cache_root() {
  if (const auto chosen = variable("M3D_CACHE"); !chosen.empty()) return std::filesystem::absolute(chosen);
  // The XDG specification says to ignore a relative path.
  if (const auto base = variable("XDG_CACHE_HOME"); base.is_absolute()) return base / "m3d";
  if (const auto home = variable("HOME"); home.is_absolute()) return home / ".cache/m3d";
  throw bad_input("there is no cache folder, because HOME is not set; set M3D_CACHE to a folder");
}

std::string entry_name(std::string_view label, uint64_t key) {
  constexpr std::size_t longest_label = 48;
  std::string name;
  for (const char c : label) {
    if (name.size() == longest_label) break;
    const bool alphanumeric = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
    if (alphanumeric || (!name.empty() && (c == '.' || c == '_'))) {
      name += c;
    } else if (!name.empty() && name.back() != '-') {
      name += '-';
    }
  }
  if (!name.empty() && name.back() != '-') name += '-';
  for (int shift = 60; shift >= 0; shift -= 4) name += "0123456789abcdef"[key >> shift & 15U];
  return name;
}

FileLock::FileLock(const std::filesystem::path& path, const std::function<void()>& on_wait) {
  if (path.has_parent_path()) make_folders(path.parent_path());
  file_ = Descriptor(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file_) throw file_error(path, "create the lock file", errno);
  int error = lock(file_, LOCK_EX | LOCK_NB);
  if (error == EWOULDBLOCK) {
    if (on_wait) on_wait();
    error = lock(file_, LOCK_EX);
  }
  const bool no_locks_here = error == ENOSYS || error == ENOLCK || error == EOPNOTSUPP;
  if (error != 0 && !no_locks_here) throw file_error(path, "lock the file", error);
}

}  // namespace m3d::io
