// A job's claim on its run's folder.
#pragma once

#include <m3d/support/checkpoint/file.hpp>

namespace m3d::checkpoint {

/// Rank 0 holds it for as long as it lives. RUN/.lock is locked, and holds a token that no other job has.
/// Where locks do not reach other nodes, the token still tells a job that a later one has taken its place.
class RunLock {
 public:
  /// Creates the folder. One that another process is using is refused.
  explicit RunLock(const std::filesystem::path& run);

  const std::string& token() const { return token_; }
  /// Throws if the run's path no longer leads to the folder that was locked. It allocates nothing until then.
  void require_held() const;
  /// True if this process sees the folder of the job with that token.
  static bool is_shared(const std::filesystem::path& run, const std::string& token);

 private:
  File file_;
  std::string token_ = unique_name();
};

}  // namespace m3d::checkpoint
