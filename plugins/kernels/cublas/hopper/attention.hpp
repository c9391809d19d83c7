// m3d's own gradient of causal attention for Hopper, in bf16. It gives the same bits at every launch, in
// memory that is linear in the length.
#pragma once

#include <utility>

#include "../matrix.hpp"

namespace m3d::cublas::hopper {

inline constexpr int key_block = 128;  ///< The length must be a multiple of it.

/// The matrices have a row for each position of each sample.
struct AttentionGradient {
  int64_t batch, seq, head_size;  ///< That is 64 or 128.
  float scale;
  Matrix dy, q, k, v, y;
  const float* lse;
  Matrix dq, dk, dv;
  const int32_t* segments = nullptr;
  const float* slopes = nullptr;
  bool masked = false;  ///< It has either of these, which have no address until memory is allocated.

  int64_t heads() const { return q.columns / head_size; }
  bool is_grouped() const { return k.columns != q.columns; }
};

/// The parts of the workspace, as offsets.
struct AttentionScratch {
  explicit AttentionScratch(const AttentionGradient& of) {
    const int64_t elements = of.q.rows * of.q.columns;
    const int64_t queries = elements / of.head_size;
    const auto take = [&](int64_t size) { return std::exchange(bytes, bytes + round_up(size, 256)); };
    dq = take(4 * elements);
    dk = take(of.is_grouped() ? 2 * elements : 0);
    dv = take(of.is_grouped() ? 2 * elements : 0);
    offsets = take(4 * queries);
    deltas = take(4 * queries);
    segments = take(of.masked ? 4 * queries : 0);
    counters = take(4 * (queries / 64 + 1));
  }

  int64_t bytes = 0;
  int64_t dq;               ///< Its sums in fp32.
  int64_t dk, dv;           ///< Those of each query head, if heads share keys.
  int64_t offsets, deltas;  ///< For each query of each head: -lse / ln 2, and dy . y.
  int64_t segments;         ///< Likewise.
  int64_t counters;         ///< The next task, and then the turn of each tile of dq.
};

void differentiate(const AttentionGradient& gradient, std::byte* workspace, const Launch& launch);

}  // namespace m3d::cublas::hopper
