// Samples of the form "packed": windows that run across documents.
#pragma once

#include <m3d/dataset.h>

#include <m3d/data/samples/sampler.hpp>
#include <vector>

namespace m3d::samples {

struct PackedOptions {
  bool reset_attention = false;
  bool reset_positions = false;
  int64_t stride = 0;  ///< Between the starts of held-out windows. 0 is seq_len.
};

/// Sample i reads the tokens i * seq_len to (i + 1) * seq_len of its share. No index is needed.
class PackedSampler final : public Sampler {
 public:
  static std::vector<m3d_field> fields(int64_t seq_len, const PackedOptions& options);

  /// With `held_out`, each target is in one window: they start a stride apart, and the last is padded.
  PackedSampler(const Share& share, int64_t seq_len, int64_t vocab, const PackedOptions& options,
                bool held_out);

  int64_t count() const override { return count_; }
  void read(int64_t sample, uint64_t key, void* const* fields) const override;

 private:
  void mark_documents(int64_t first, int64_t length, int32_t* positions, int32_t* segments) const;

  Share share_;
  int64_t seq_len_;
  int64_t vocab_;
  PackedOptions options_;
  int64_t stride_;
  int64_t count_ = 0;
};

}  // namespace m3d::samples
