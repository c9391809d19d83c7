// Attention with every feature of ops.h, as batched products around a softmax. It holds the scores of one
// tile: some units' queries at some positions, against all keys that those can see.
#include "scores.hpp"

namespace m3d::cublas {

Heads::Heads(const Call& call, Tensor q, Tensor k, uint32_t options)
    : size(call.attributes().integer("head_size")),
      seq(q.extent(1)),
      kv_heads(k.width() / size),
      group(q.width() / k.width()),
      units(cuda::leading(q, 1).bound * kv_heads),
      first_head(call.attributes().integer("first_head")),
      scale(static_cast<float>(call.attributes().number("scale"))),
      causal(call.attributes().boolean("causal")),
      mask(call.attributes(), "dropout"),
      segments(call.input(options).data<int32_t>()),
      samples(call.input(options + 1).data<int64_t>()),
      slopes(call.input(options + 2).data<float>()) {}

namespace {

constexpr std::array<const char*, 16> attributes{"head_size", "scale",      "causal", "dropout",
                                                 "key",       "first_head", "padded"};

constexpr const char* slow = "writes its scores to memory";

/// How a node is cut into tiles, and the scratch matrices of some units.
class Tiling {
 public:
  /// Each score takes `score_bytes` of scratch memory, and each element of a packed head `head_bytes`.
  Tiling(const Heads& heads, int64_t chunk_bytes, int64_t score_bytes, int64_t head_bytes)
      : heads_(heads), keys_(round_up(heads.seq, granule)), size_(round_up(heads.size, granule)) {
    // Short runs of positions skip most of what causality hides.
    constexpr int64_t causal_positions = 256;
    // A batch of products may be one dimension of a grid.
    constexpr int64_t most_units = 32768;
    const int64_t position_bytes = heads.group * keys_ * score_bytes;
    positions_ = chunk_size(
        heads.seq, std::min(chunk_bytes / position_bytes, heads.causal ? causal_positions : keys_), granule);
    const int64_t unit_bytes = positions_ * position_bytes + heads.group * keys_ * size_ * head_bytes;
    units_ = chunk_size(heads.units, std::min(chunk_bytes / unit_bytes, most_units), 1);
  }

  Matrix like_queries(Work& work, m3d_dtype dtype, int64_t units) const {
    return work.scratch(dtype, heads_.seq * heads_.group, size_, units);
  }
  Matrix like_keys(Work& work, m3d_dtype dtype, int64_t units) const {
    return work.scratch(dtype, keys_, size_, units);
  }

  /// Calls `body(first unit, units)`.
  template <class Body>
  void for_each_batch(const Body& body) const {
    for (int64_t first = 0; first < heads_.units; first += units_)
      body(first, std::min(units_, heads_.units - first));
  }

  /// Calls `body(first position, first row, rows, keys)`. The last positions come first, and see all keys.
  template <class Body>
  void for_each_run(const Body& body) const {
    for (int64_t first = (heads_.seq - 1) / positions_ * positions_; first >= 0; first -= positions_) {
      const int64_t end = std::min(first + positions_, heads_.seq);
      body(first, first * heads_.group, (end - first) * heads_.group,
           heads_.causal ? round_up(end, granule) : keys_);
    }
  }

 private:
  const Heads& heads_;
  int64_t keys_, size_;  ///< Padded.
  int64_t positions_, units_;
};

Matrix packed(const Work& work, const Heads& heads, int64_t first_unit, Tensor from, const Matrix& to) {
  pack(work, heads, first_unit, from, to);
  return to;
}

struct Attention {
  static constexpr KernelInfo info{M3D_OP_ATTENTION, 6, attributes, any_rows, slow};
  static constexpr uint32_t typed = 0;

  static void supports(const Call& call, const Provider& /*provider*/) {
    require_dense({call.input(3), call.output(1)});
  }
  static void run(const Call& call, const Work& whole) {
    const m3d_dtype dtype = call.input(0).dtype();
    const Heads heads(call, call.input(0), call.input(1), 3);
    const Tiling tiling(heads, whole.chunk_bytes(), 4 + bytes_of(dtype), 4 * bytes_of(dtype));
    tiling.for_each_batch([&](int64_t unit, int64_t units) {
      Work batch = whole;
      const Matrix q = packed(whole, heads, unit, call.input(0), tiling.like_queries(batch, dtype, units));
      const Matrix k = packed(whole, heads, unit, call.input(1), tiling.like_keys(batch, dtype, units));
      const Matrix v = packed(whole, heads, unit, call.input(2), tiling.like_keys(batch, dtype, units));
      const Matrix y = tiling.like_queries(batch, dtype, units);
      tiling.for_each_run([&](int64_t position, int64_t row, int64_t rows, int64_t keys) {
        Work work = batch;
        const Matrix products = work.scratch(M3D_FP32, rows, keys, units);
        const Matrix probabilities = work.scratch(dtype, rows, keys, units);
        work.multiply({products, q.some_rows(row, rows), k.some_rows(0, keys).transpose()});
        softmax(work, heads, {unit, position}, products, probabilities, call.output(1));
        work.multiply({y.some_rows(row, rows), probabilities, v.some_rows(0, keys)});
      });
      unpack(batch, heads, unit, y, call.output(0));
    });
  }
};

struct AttentionGrad {
  static constexpr KernelInfo info{M3D_OP_ATTENTION_GRAD, 9, attributes, any_rows, slow};
  static constexpr uint32_t typed = 0;

  static void supports(const Call& call, const Provider& /*provider*/) {
    require_dense({call.input(0), call.input(4), call.input(5), call.input(6)});
  }
  static void run(const Call& call, const Work& whole) {
    const m3d_dtype dtype = call.input(0).dtype();
    const Heads heads(call, call.input(1), call.input(2), 6);
    const Tiling tiling(heads, whole.chunk_bytes(), 8 + 2 * bytes_of(dtype), 8 + 5 * bytes_of(dtype));
    tiling.for_each_batch([&](int64_t unit, int64_t units) {
      Work batch = whole;
      const Matrix dy = packed(whole, heads, unit, call.input(0), tiling.like_queries(batch, dtype, units));
      const Matrix q = packed(whole, heads, unit, call.input(1), tiling.like_queries(batch, dtype, units));
      const Matrix k = packed(whole, heads, unit, call.input(2), tiling.like_keys(batch, dtype, units));
      const Matrix v = packed(whole, heads, unit, call.input(3), tiling.like_keys(batch, dtype, units));
      const Matrix dq = tiling.like_queries(batch, dtype, units);
      const Matrix dk = tiling.like_keys(batch, M3D_FP32, units);
      const Matrix dv = tiling.like_keys(batch, M3D_FP32, units);
      bool adds = false;
      tiling.for_each_run([&](int64_t position, int64_t row, int64_t rows, int64_t keys) {
        Work work = batch;
        const auto scores = [&](m3d_dtype type) { return work.scratch(type, rows, keys, units); };
        const auto queried = [&](const Matrix& matrix) { return matrix.some_rows(row, rows); };
        const auto seen = [&](const Matrix& matrix) { return matrix.some_rows(0, keys); };
        const auto so_far = [&](const Matrix& matrix) {
          return adds ? std::optional(seen(matrix)) : std::nullopt;
        };
        const TileGradient tile{scores(M3D_FP32), scores(M3D_FP32), scores(dtype), scores(dtype)};
        work.multiply({tile.products, queried(q), seen(k).transpose()});
        work.multiply({tile.dprobabilities, queried(dy), seen(v).transpose()});
        softmax_gradient(work, heads, {unit, position}, tile, call.input(0), call.input(4), call.input(5));
        work.multiply({seen(dv), tile.probabilities.transpose(), queried(dy), so_far(dv)});
        work.multiply(
            {seen(dk), tile.dscores.transpose(), queried(q), so_far(dk), std::nullopt, heads.scale});
        work.multiply({queried(dq), tile.dscores, seen(k), std::nullopt, std::nullopt, heads.scale});
        adds = true;
      });
      unpack(batch, heads, unit, dq, call.output(0));
      unpack(batch, heads, unit, dk, call.output(1));
      unpack(batch, heads, unit, dv, call.output(2));
    });
  }
};

}  // namespace

void add_attention_kernels(Provider& provider) {
  provider.add<Rehearsed<Attention>>(provider);
  provider.add<Rehearsed<AttentionGrad>>(provider);
}

}  // namespace m3d::cublas
