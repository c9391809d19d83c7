// Short runs whose losses the `check` commands compare.
#pragma once

#include <array>

#include "core/command/invocation.hpp"

namespace m3d::checks {

/// A run folder that no real run uses.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  const std::string& path() const { return path_; }
  /// Makes a config run here, and log, validate and save nothing.
  void confine(core::Setting& written) const;
  /// Writes corpus.jsonl, and a vocab.txt of its words for BERT. The cache is here from then on.
  void provide_corpus() const;

 private:
  std::string path_;
};

struct Curve {
  std::vector<std::array<double, 2>> steps;  ///< The loss and the gradient's norm.
  std::string layout;

  /// Relative to `expected`'s value, or to 1 if that is larger.
  double difference(const Curve& expected, std::size_t step, int metric) const;
  double largest_difference(const Curve& expected) const;
};

/// Trains up to a step, from the run's checkpoint if it has one, and saves there if asked.
/// Only rank 0's process gets the curve.
Curve train_curve(const core::Installation& installation, const core::Setting& written,
                  const os::Launch& launch, int64_t last_step, core::Messages& messages, bool saves = false);

}  // namespace m3d::checks
