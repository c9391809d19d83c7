// The checkpoints of a run on disk: publishing and pruning them.
#pragma once

#include <m3d/support/checkpoint/file.hpp>
#include <set>

namespace m3d::checkpoint {

/// Which checkpoints stay.
struct Retention {
  int64_t newest;
  int64_t multiples_of;  ///< 0 is none.
};

/// `RUN/checkpoints`. Only the holder of the run's lock may change it.
class CheckpointFolder {
 public:
  /// `token` is the job's.
  CheckpointFolder(const std::filesystem::path& run, std::string token)
      : root_(run / "checkpoints"), token_(std::move(token)) {}

  const std::filesystem::path& root() const { return root_; }
  /// Where a step is saved. No name is used twice, since another node's cache may still lead from it to the
  /// folder under its later name.
  std::filesystem::path unfinished(int64_t step) const;
  /// The checkpoints, by step. If only damaged ones are left, this throws.
  std::map<int64_t, std::filesystem::path> all() const;

  /// It throws if that step, or a later one, is there: it can only be another run's.
  void create(int64_t step) const;
  /// Makes the unfinished folder the checkpoint of `step`.
  void publish(int64_t step) const;
  /// It removes only from `own`, the steps that the job found or saved, and updates that.
  void prune(std::set<int64_t>& own, const Retention& retention) const;
  /// Removes what any job left unfinished.
  void clear() const;
  /// Removes what a save of this job left.
  void discard(int64_t step) const;
  /// Gives a damaged checkpoint a name under which it is neither read nor pruned, and returns that.
  static std::filesystem::path set_aside(const std::filesystem::path& damaged);

 private:
  std::filesystem::path root_;
  std::string token_;
};

/// "rank-00003.safetensors".
std::string rank_file(int rank, const char* extension);

}  // namespace m3d::checkpoint
