// What a run works out from its config, and the view of both that plugins read and checkpoints keep.
#pragma once

#include <optional>

#include "core/config/setting.hpp"

namespace m3d::core {

/// Each is empty until it is known.
struct Derived {
  std::optional<int64_t> data_ranks, local_rank, local_sharers;
  std::optional<Setting> device;  ///< What "auto" took.
  std::string precision, tokenizer_fingerprint, data_fingerprint;
  std::optional<int64_t> tokenizer_vocab, sample_tokens, micro_batch, steps;
  std::optional<double> lr;  ///< For fine-tuning, as is the next.
  std::optional<int64_t> warmup_steps;
  /// Stands in for a missing `data.seq_len`, so that components can still report their own errors.
  std::optional<int64_t> seq_len;
};

/// A copy of the config that also shows the derived values, and the defaults that follow from them.
class EffectiveConfig {
 public:
  explicit EffectiveConfig(Setting resolved);

  /// It ends the life of all pointers into the tree.
  void show(const Derived& derived);
  const Setting& tree() const { return tree_; }

 private:
  void show(const char* section, const char* key, const Setting& value);

  Setting tree_;
  std::optional<Setting>
      schedule_;  ///< Without the defaults that follow from the run's length, which can change.
};

}  // namespace m3d::core
