// Saving and resuming, as all of a job's ranks do them together.
#pragma once

#include <future>

#include "core/checkpoint/folder.hpp"
#include "core/checkpoint/tensors.hpp"
#include "core/run/setup.hpp"

namespace m3d::core {

/// Each rank writes its shard and then its part of the index, on a thread of its own. Another thread of
/// rank 0 waits for the parts and publishes. They meet only through files, so training goes on meanwhile.
/// All ranks must call each function but `failed`, and all get the same errors.
class Checkpoints {
 public:
  /// Takes the run's lock.
  Checkpoints(Setup& setup, World& world, Machine& machine);
  Checkpoints(const Checkpoints&) = delete;
  Checkpoints& operator=(const Checkpoints&) = delete;
  ~Checkpoints() { abandoned_ = true; }

  /// Loads the newest checkpoint that is whole, and returns its index. Empty if the run has none yet.
  std::optional<CheckpointIndex> load();
  /// With `in_background`, this returns once the tensors are copied, if host memory has room for that.
  void save(CheckpointIndex index, bool in_background);
  /// True if `wait` has an error of this rank to report.
  bool failed() const { return failed_; }
  /// Waits for the last save.
  void wait();

 private:
  void require_shared();
  std::string try_loading(const std::filesystem::path& checkpoint, CheckpointIndex& index);
  bool take_snapshot();
  void write_part(bool from_snapshot);
  CheckpointIndex await_part(int rank) const;
  void publish(CheckpointIndex& index) const;
  std::shared_future<void> start(std::launch how, std::function<void()> work);

  Setup& setup_;
  World& world_;
  Machine& machine_;
  SavedBuffers buffers_;
  double timeout_ = setup_.config().at("run.timeout").number;
  std::unique_ptr<CheckpointFolder> folder_;  ///< On rank 0.
  std::filesystem::path unfinished_;
  bool shared_ = false;
  Setting earlier_data_{.form = M3D_LIST};
  std::unique_ptr<Allocation> snapshot_;
  int64_t step_ = 0;  ///< That is being saved, or 0.
  std::atomic<bool> failed_ = false;
  std::atomic<bool> abandoned_ = false;
  std::shared_future<void> written_;  ///< These two are last, so that their threads end first.
  std::shared_future<void> published_;
};

}  // namespace m3d::core
