// The options that say how a corpus becomes samples.
#pragma once

#include <m3d/context.hpp>
#include <m3d/data/samples/packed.hpp>
#include <m3d/data/samples/pairs.hpp>

namespace m3d::samples {

struct Settings {
  /// Reads and checks a dataset's options. A source of a blend takes those that it does not set
  /// from `[data]`. One that its manifest lacks keeps the `text` dataset's default.
  explicit Settings(const Context& context);

  const char* form() const { return masked_pairs ? "masked_pairs" : "packed"; }
  std::vector<m3d_field> fields() const;
  /// All of them as text, for a fingerprint.
  std::string describe() const;

  int64_t seq_len = 0;
  bool masked_pairs = false;
  bool shuffle = true;
  std::array<double, 3> weights{};  ///< Of each m3d_split in `path`; 0 for one with files of its own.
  SplitRule split_rule;
  PackedOptions packed;
  PairOptions pairs;
};

}  // namespace m3d::samples
