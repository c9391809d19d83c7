// The config and the weights of an m3d checkpoint. docs/checkpoints.md has the format.
#pragma once

#include "common/weights/origin.hpp"
#include "common/weights/saved_tensors.hpp"

namespace m3d::weights {

/// `folder` if it is a checkpoint, its newest checkpoint if it is a run, and else an empty path.
std::filesystem::path find_checkpoint(const std::filesystem::path& folder);
/// The same, but empty if `folder` is to be read as a Hugging Face model.
std::filesystem::path checkpoint_to_load(const std::filesystem::path& folder);

class Checkpoint {
 public:
  /// Reads only the head of the index: all but the tensors.
  explicit Checkpoint(const std::filesystem::path& folder);

  /// The index's path, for messages.
  const std::string& file() const { return file_; }
  const Json& head() const { return index_; }
  /// The run's [model], with the sizes that it left to follow from others.
  Json model() const;
  /// The run's [tokenizer], or null if it used none.
  Json tokenizer() const;
  /// True if the run's documents went without the start tokens that its tokenizer may add.
  bool omits_start_tokens() const;
  /// That of the Hugging Face model which the run, or its first ancestor, started from. Else empty.
  Origin origin() const;
  /// Throws unless the model gives the logits that were trained without the run's task. `command` cannot
  /// apply what the task does.
  void require_plain_logits(std::string_view command) const;
  /// The weights by parameter path. They live as long as this object.
  Tensors weights() { return named("weights/"); }
  /// The same for what layers keep besides their weights.
  Tensors states() { return named("state/"); }
  /// Finds a missing shard before any work is done. Open shards also outlast the run's pruning.
  void open_shards() { saved().open_shards(); }

 private:
  Object root() const { return {index_, file_, ""}; }
  Origin origin(int generation) const;
  Tensors named(std::string_view prefix);
  SavedTensors& saved() const;

  std::string file_;
  Json index_;
  mutable std::unique_ptr<SavedTensors> saved_;  ///< From its first use on.
};

}  // namespace m3d::weights
