// A run's data: preparing it, its length in steps, and the run's place in it.
#pragma once

#include "core/checkpoint/state.hpp"
#include "core/train/setup.hpp"

namespace m3d::core {

class DataLoader {
 public:
  explicit DataLoader(Setup& setup) : setup_(setup), options_(setup.options()) {}

  /// Fetches the data, and opens no split.
  void fetch();
  /// Fetches and opens the data. This settles the length of a run that is given in epochs.
  void prepare();
  /// Goes on from a checkpoint. A length in epochs or tokens counts what the run has read already.
  void resume(const Position& position, SourceCounts counts);
  /// Has the dataset say what the rest of the run will read.
  void announce(const Position& position) const;
  SourceCounts counts_at(const Position& position);

  /// From a sample's number in the run to its index in the dataset.
  int64_t shift() const { return shift_; }
  /// The passes over the training samples so far.
  double epochs_at(const Position& position) const {
    return static_cast<double>(position.samples + shift_) / static_cast<double>(epoch_);
  }
  /// 0 if there is no validation.
  int64_t validation_samples() const { return validation_samples_; }

 private:
  void measure(const Position& position);
  void open_validation();

  Setup& setup_;
  const Options& options_;
  uint64_t fingerprint_ = 0;
  int64_t epoch_ = 0;
  int64_t shift_ = 0;
  int64_t validation_samples_ = 0;
  SourceCounts counts_;
};

}  // namespace m3d::core
