// Choosing and hiding the words that a masked language model predicts.
#pragma once

#include <m3d/random.hpp>
#include <m3d/tokenizer.hpp>
#include <span>

namespace m3d::samples {

/// One sample's stream of random numbers, which depends on its key alone.
class RandomGenerator {
 public:
  explicit RandomGenerator(uint64_t key) : key_(key) {}

  /// Uniform in (0, 1).
  double uniform() { return unit_interval(static_cast<uint32_t>(next())); }
  bool chance(double probability) { return uniform() < probability; }
  /// Uniform in [0, count).
  int64_t below(int64_t count) { return static_cast<int64_t>(next() % static_cast<uint64_t>(count)); }

 private:
  uint64_t next() { return random_bits(key_, drawn_++); }

  uint64_t key_;
  uint64_t drawn_ = 0;
};

struct MaskingOptions {
  double probability = 0.15;
  int64_t longest_span = 3;  ///< In words. A span of n has the odds 1 / n.
};

/// Whole-word span masking.
class Masker {
 public:
  Masker(const Tokenizer& tokenizer, const MaskingOptions& options);

  const Vocabulary& vocabulary() const { return vocabulary_; }

  /// Chooses among `tokens` all but [CLS] and [SEP], of which one comes last. Each chosen token goes
  /// to its place in `targets`, which arrives full of -1. `scratch` is as long as `tokens`.
  void mask(std::span<int32_t> tokens, int32_t* targets, int32_t* scratch, RandomGenerator& random) const;

 private:
  bool is_text(int32_t id) const { return id != vocabulary_.classification && id != vocabulary_.separator; }
  bool continues_word(int32_t id) const { return id < vocabulary_.count && continues_word_[id]; }
  int64_t draw_span(RandomGenerator& random) const;
  /// The end of the longest run of at most `words` words from `begin` that has at most `room` tokens.
  int64_t span_end(std::span<const int32_t> tokens, int64_t begin, int64_t words, int64_t room) const;

  MaskingOptions options_;
  Vocabulary vocabulary_;
  std::vector<bool> continues_word_;
  double span_odds_ = 0;  ///< Their sum.
};

}  // namespace m3d::samples
