#include <m3d/data/samples/packed.hpp>
#include <m3d/dataset.hpp>
#include <numeric>

namespace m3d::samples {

std::vector<m3d_field> PackedSampler::fields(int64_t seq_len, const PackedOptions& options) {
  std::vector result{field("tokens", {seq_len}), field("targets", {seq_len}, -1),
                     field("positions", {seq_len})};
  if (options.reset_attention) result.push_back(field("segments", {seq_len}));
  return result;
}

PackedSampler::PackedSampler(const Share& share, int64_t seq_len, int64_t vocab, const PackedOptions& options,
                             bool held_out)
    : share_(share),
      seq_len_(seq_len),
      vocab_(vocab),
      options_(options),
      stride_(held_out && options.stride > 0 ? options.stride : seq_len) {
  const int64_t targets = std::max<int64_t>(share.tokens() - 1, 0);
  count_ = targets / seq_len;
  if (held_out && targets > 0) count_ = 1 + (std::max<int64_t>(targets - seq_len, 0) + stride_ - 1) / stride_;
}

void PackedSampler::read(int64_t sample, uint64_t /*key*/, void* const* fields) const {
  share_.corpus->require_unchanged();
  auto* tokens = static_cast<int32_t*>(fields[0]);
  auto* targets = static_cast<int32_t*>(fields[1]);
  auto* positions = static_cast<int32_t*>(fields[2]);
  auto* segments = options_.reset_attention ? static_cast<int32_t*>(fields[3]) : nullptr;

  const int64_t first = share_.begin + sample * stride_;
  const int64_t length = std::min(seq_len_, share_.end - 1 - first);
  share_.corpus->read(first, {tokens, tokens + length}, vocab_);
  share_.corpus->read(first + 1, {targets, targets + length}, vocab_);
  std::fill(tokens + length, tokens + seq_len_, 0);
  std::fill(targets + length, targets + seq_len_, -1);
  if (sample > 0) std::fill_n(targets, seq_len_ - stride_, -1);  // The window before has scored these.
  std::iota(positions, positions + seq_len_, 0);
  if (options_.reset_attention || options_.reset_positions)
    mark_documents(first, length, positions, segments);
}

void PackedSampler::mark_documents(int64_t first, int64_t length, int32_t* positions,
                                   int32_t* segments) const {
  const indexed::Index& index = share_.corpus->index();
  int32_t segment = 0;
  for (int64_t begin = 0; begin < seq_len_; ++segment) {
    int64_t end = seq_len_;  // The padding counts as one more document.
    if (begin < length) {
      end = std::min(length, index.document_start(index.document_of_token(first + begin) + 1) - first);
    }
    if (options_.reset_positions) std::iota(positions + begin, positions + end, 0);
    if (segments != nullptr) std::fill(segments + begin, segments + end, segment);
    begin = end;
  }
}

}  // namespace m3d::samples
