// The checkpoints of a run on disk: finding, publishing and pruning them.
#pragma once

#include <filesystem>
#include <map>
#include <span>

#include "core/base/error.hpp"

namespace m3d::core {

/// The error for a checkpoint that is not as it was written. An earlier one may be tried instead.
inline Error damage(const std::filesystem::path& file, const std::string& what) {
  return {M3D_DECLINED, file.string() + " " + what};
}

/// An open file that reports each failure with its name. One that is missing or too short is damage.
class File {
 public:
  File(std::filesystem::path path, int flags);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  uint64_t size() const;
  void write(std::string_view bytes) const;
  std::string read(uint64_t offset, uint64_t bytes) const;
  void sync() const;
  /// False if another process holds the lock. The system releases it when this one ends.
  bool try_lock() const;

 private:
  [[noreturn]] void fail(const char* action) const;

  std::filesystem::path path_;
  int descriptor_;
};

/// The checkpoints in a folder, by step. It takes no lock.
std::map<int64_t, std::filesystem::path> checkpoints_in(const std::filesystem::path& folder);

/// `RUN/checkpoints`, in rank 0's care. It holds the run's lock for as long as it lives.
class CheckpointFolder {
 public:
  /// Creates the run's folder, and clears what earlier saves left unfinished. A run that another process
  /// is using is refused.
  explicit CheckpointFolder(const std::filesystem::path& run);

  /// The name of the subfolder that this job writes in. No other job's is the same.
  const std::string& unfinished() const { return unfinished_; }
  /// True if this process sees the run's folder of the job with that subfolder.
  static bool is_shared(const std::filesystem::path& run, const std::string& unfinished);

  /// The checkpoints, by step. If only damaged ones are left, this throws.
  std::map<int64_t, std::filesystem::path> all() const;
  /// Makes the unfinished folder the checkpoint of `step`, and then removes all but the newest `keep`.
  void publish(int64_t step, int64_t keep) const;
  /// Removes what is unfinished.
  void clear() const;
  /// Gives a damaged checkpoint a name under which it is neither read nor pruned, and returns that.
  static std::filesystem::path set_aside(const std::filesystem::path& checkpoint);

 private:
  std::filesystem::path root_;
  File lock_;
  std::string unfinished_;
};

/// "rank-00003.safetensors".
inline std::string rank_file(int rank, const char* extension) {
  return fmt::format("rank-{:05}.{}", rank, extension);
}

}  // namespace m3d::core
