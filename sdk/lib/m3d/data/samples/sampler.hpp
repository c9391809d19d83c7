// Divides a corpus into the shares of the three splits, and a share into samples.
#pragma once

#include <array>
#include <m3d/data/indexed/reader.hpp>

namespace m3d::samples {

/// The tokens [begin, end) of a corpus.
struct Share {
  const indexed::Reader* corpus = nullptr;
  int64_t begin = 0;
  int64_t end = 0;

  int64_t tokens() const { return end - begin; }
};

/// What the weights of a split count.
struct SplitRule {
  enum class Unit : uint8_t { tokens, sequences, documents };

  Unit unit = Unit::tokens;
  /// Megatron Core rounds each boundary. Megatron before it, and its forks, round the size of each
  /// held-out share, and leave the rest to training.
  bool rounds_sizes = false;
};

/// Consecutive shares in proportion to `weights`, which are not all zero. A boundary by tokens moves to the
/// nearest end of a document if that changes neither of its two shares by more than a tenth.
std::array<Share, 3> split_corpus(const indexed::Reader& corpus, const std::array<double, 3>& weights,
                                  const SplitRule& rule);

/// The samples of one epoch, in the order of the corpus.
class Sampler {
 public:
  virtual ~Sampler() = default;

  virtual int64_t count() const = 0;
  /// Writes a sample below count(). `key` decides all that is random in it. It is thread-safe, and
  /// allocates nothing.
  virtual void read(int64_t sample, uint64_t key, void* const* fields) const = 0;
};

}  // namespace m3d::samples
