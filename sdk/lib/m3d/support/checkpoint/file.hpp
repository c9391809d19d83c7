// What a run's folder needs beyond io/file.hpp: errors that tell damage from other failures, a count of calls
// for the timeout, and the rules of NFS's caches.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <m3d/support/io/file.hpp>
#include <map>
#include <vector>

namespace m3d::checkpoint {

/// Counts the calls on these files that have returned, so that a disk that hangs can be told from a slow one.
inline std::atomic<uint64_t> completed_file_calls = 0;

/// The error for a checkpoint that is not as it was written. An earlier one may be tried instead.
inline Error damage(const std::filesystem::path& file, std::string_view what) {
  return declined(file.native(), " ", what);
}

/// An open file that reports each failure with its name. One that is missing or too short is damage.
class File {
 public:
  File(std::filesystem::path path, int flags);
  /// A new file. It fails if the name is taken, so no write can reach what is there.
  static File create(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_.get(); }
  uint64_t size() const;
  void write(uint64_t offset, std::string_view bytes) const;
  std::string read(uint64_t offset, uint64_t bytes) const;
  void sync() const;

 private:
  [[noreturn]] void fail(const char* action) const;

  std::filesystem::path path_;
  io::Descriptor descriptor_;
};

/// Sixteen random hexadecimal digits.
std::string unique_name();
void rename_file(const std::filesystem::path& from, const std::filesystem::path& to);

/// An NFS client caches directory entries, and their absence, for up to a minute, but asks the server
/// again when a folder is opened (nfs(5), "Directory entry caching"). This opens each folder down to this
/// one.
void refresh_names(const std::filesystem::path& folder);
/// The names in a folder, or none if it is absent. One that cannot be listed does not pass for empty.
std::vector<std::string> names_in(const std::filesystem::path& folder);
/// The checkpoints in a folder, by step.
std::map<int64_t, std::filesystem::path> checkpoints_in(const std::filesystem::path& folder);

}  // namespace m3d::checkpoint
