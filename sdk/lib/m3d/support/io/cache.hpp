// The folder that holds downloads and prepared data, and the lock that guards an entry of it.
#pragma once

#include <functional>
#include <m3d/support/io/file.hpp>

namespace m3d::io {

/// M3D_CACHE, else $XDG_CACHE_HOME/m3d, else ~/.cache/m3d, as an absolute path. It may not exist yet.
std::filesystem::path cache_root();

/// A name for a cache entry: `label`, reduced to at most 48 harmless characters, then "-" and
/// `key` in hexadecimal.
std::string entry_name(std::string_view label, uint64_t key);

/// An exclusive lock among processes, and among threads. The kernel releases it when its holder
/// dies, so a stale lock file blocks nobody. On a file system with no locks it excludes nobody.
class FileLock {
 public:
  /// Creates the lock file and its folders, and waits for the lock. If another holds it,
  /// `on_wait` is called once first.
  explicit FileLock(const std::filesystem::path& path, const std::function<void()>& on_wait = {});

 private:
  Descriptor file_;
};

}  // namespace m3d::io
