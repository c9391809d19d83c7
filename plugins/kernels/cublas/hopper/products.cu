// A block stays on its multiprocessor, and has three warpgroups. The first only loads factors. The other two
// take tiles of 128 x 192 in turn, so that one's epilogue runs while the other multiplies. Two blocks form a
// pair with neighbouring rows, and each loads half of the right factor for both.
#include "../formulas.cuh"
#include "instructions.cuh"
#include "products.hpp"

namespace m3d::cublas::hopper {
namespace {

constexpr int tile_rows = 128;
constexpr int tile_depth = 64;
constexpr int stages = 4;
constexpr int left_bytes = tile_rows * tile_depth * 2;
constexpr int right_bytes = tile_columns * tile_depth * 2;
constexpr int stage_bytes = left_bytes + right_bytes;

/// In an epilogue, a warp moves chunks of 16 x 32 through slots of its own.
constexpr int chunk_rows = 16;
constexpr int chunk_columns = 32;
constexpr int slot_bytes = chunk_rows * chunk_columns * 2;
constexpr int slots = 8;
constexpr int consumer_warps = 8;

constexpr int slots_start = stages * stage_bytes;
constexpr int barriers_start = slots_start + consumer_warps * slots * slot_bytes;
constexpr int shared_bytes = barriers_start + 8 * (2 * stages + consumer_warps * slots);

/// The rows of the left factor that should stay in the L2 cache while the right one streams past.
constexpr int64_t cached_bytes = 12 << 20;

/// The epilogue of the loss. It has no formula, since it works on rows.
struct Exponential {
  static constexpr int products = 1, inputs = 0, results = 1;
};

struct Parameters {
  CUtensorMap left, right[2];
  CUtensorMap inputs[2];
  CUtensorMap outputs[3];  ///< The formula's results, and then any kept products.
  int rows, columns, depth_steps;
  int pairs_down, tiles_across, pairs_in_band;
  bool keeps, again;
  const uint32_t* bias;
  Exponentials exponentials;
};

template <class Formula>
struct Traits {
  /// A gradient multiplies by weights as they lie, and the rest by their transposes.
  static constexpr bool backward = Formula::inputs > 0;
  static constexpr bool is_exponential = std::is_same_v<Formula, Exponential>;
  static constexpr int width = tile_columns / Formula::products;
  static constexpr int outputs = Formula::results + (backward || is_exponential ? 0 : Formula::products);
  static constexpr int chunks_across = width / chunk_columns;
  static constexpr int chunks = 2 * chunks_across;
  static constexpr int ring = slots / outputs;  ///< The chunks that have slots at once.
};

struct Tile {
  int row, across;
};

M3D_DEVICE_INLINE int task_at(int index) { return blockIdx.x / 2 + index * (gridDim.x / 2); }
M3D_DEVICE_INLINE bool has_tile(const Parameters& on, int index) {
  return task_at(index) < on.pairs_down * on.tiles_across;
}

/// This block's tile number `index`. Tiles go down a band of rows, and then across.
M3D_DEVICE_INLINE Tile tile_at(const Parameters& on, int index) {
  const int task = task_at(index);
  const int band_start = task / (on.pairs_in_band * on.tiles_across) * on.pairs_in_band;
  const int height = min(on.pairs_in_band, on.pairs_down - band_start);
  const int within = task - band_start * on.tiles_across;
  return {((band_start + within % height) * 2 + static_cast<int>(blockIdx.x % 2)) * tile_rows,
          within / height};
}

struct Stages : Pipeline<stages, stage_bytes, barriers_start> {
  M3D_DEVICE_INLINE uint32_t left(uint32_t step) const { return stage(step); }
  M3D_DEVICE_INLINE uint32_t right(uint32_t step) const { return stage(step) + left_bytes; }
  M3D_DEVICE_INLINE Barrier loaded(int warp) const { return full(0)[2 * stages + warp * slots]; }
};

template <class Formula>
M3D_DEVICE_INLINE void load_factors(const Parameters& on, Stages pipeline) {
  const int half = blockIdx.x % 2;
  uint32_t step = 0;
  for (int index = 0; has_tile(on, index); ++index) {
    const Tile tile = tile_at(on, index);
    const int column = tile.across * Traits<Formula>::width;
    for (int depth = 0; depth < on.depth_steps * tile_depth; depth += tile_depth, ++step) {
      const Barrier full = pipeline.fill(step);
      load_box(pipeline.left(step), on.left, tile.row, depth, full);
      if constexpr (Traits<Formula>::backward) {
        M3D_UNROLL
        for (int part = 0; part < 3; ++part) {
          load_box_for_pair(pipeline.right(step) + (2 * part + half) * (right_bytes / 6), on.right[0],
                            depth + half * (tile_depth / 2), column + 64 * part, full);
        }
      } else {
        // With two products, one block loads the gate's weights, and the other the factor's.
        load_box_for_pair(pipeline.right(step) + half * (right_bytes / 2), on.right[half],
                          column + (Formula::products == 1 ? half * (tile_columns / 2) : 0), depth, full);
      }
    }
  }
}

using Sums = float[2][tile_columns / 2];

/// Queues a tile's products. All but the last step's are done when it returns.
template <bool Backward>
M3D_DEVICE_INLINE void start_tile(Sums& sums, Stages pipeline, uint32_t first, int steps, int lane) {
  for (uint32_t step = first; step < first + steps; ++step) {
    pipeline.wait_until_full(step);
    const Factor left(pipeline.left(step));
    const Factor right(pipeline.right(step), Backward ? right_bytes / 3 : 0);
    start_products();
    M3D_UNROLL
    for (int k = 0; k < tile_depth / 16; ++k) {
      M3D_UNROLL
      for (int half = 0; half < 2; ++half)
        multiply<0, Backward>(sums[half], left + (half * (left_bytes / 2) + k * 32),
                              right + k * (Backward ? 2048 : 32), k > 0 || step > first);
    }
    commit_products();
    wait_for_products<1>();
    if (step > first) pipeline.release_for_pair(step - 1, lane);
  }
}

/// One row's exponentials in a tile, as far as this lane has them.
struct RowSum {
  float offset, sum, largest;
};

/// One warp's part of its warpgroup's epilogues.
template <class Formula>
class Finisher {
  using Of = Traits<Formula>;

 public:
  M3D_DEVICE_INLINE Finisher(const Parameters& on, Stages pipeline, int warp, int lane)
      : on_(on),
        slots_(pipeline.shared + slots_start + warp * slots * slot_bytes),
        loaded_(pipeline.loaded(warp)),
        first_row_(warp % 4 * chunk_rows),
        lane_(lane) {}

  /// Before a tile's products, so that its first inputs are there in time.
  M3D_DEVICE_INLINE void prepare(Tile tile) {
    tile_ = tile;
    if (lane_ == 0) {
      wait_for_stores<0>();
      M3D_UNROLL
      for (int chunk = 0; chunk < Of::ring; ++chunk) load(chunk);
    }
    __syncwarp();
  }

  M3D_DEVICE_INLINE void finish(Sums& sums) {
    M3D_UNROLL
    for (int half = 0; half < 2; ++half) {
      RowSum rows[2];
      if constexpr (Of::is_exponential) start_rows(rows, sums[half], half);
      M3D_UNROLL
      for (int across = 0; across < Of::chunks_across; ++across)
        finish_chunk(sums[half], half * Of::chunks_across + across, rows);
      if constexpr (Of::is_exponential) store_rows(rows, half);
    }
  }

 private:
  M3D_DEVICE_INLINE int row_of(int chunk) const {
    return tile_.row + first_row_ + chunk / Of::chunks_across * 64;
  }
  M3D_DEVICE_INLINE int column_of(int chunk) const {
    return tile_.across * Of::width + chunk % Of::chunks_across * chunk_columns;
  }
  M3D_DEVICE_INLINE uint32_t slot(int chunk, int operand) const {
    return slots_ + (chunk % Of::ring * Of::outputs + operand) * slot_bytes;
  }
  /// Where this lane's row of a slot has the left or the right 16 columns, with the swizzle of 64 bytes.
  M3D_DEVICE_INLINE uint32_t place(int side) const {
    return lane_ % 16 * 64 + ((2 * side + lane_ / 16) ^ (lane_ / 2 % 4)) * 16;
  }

  M3D_DEVICE_INLINE void load(int chunk) const {
    if constexpr (Of::backward) {
      const Barrier done = loaded_[chunk % Of::ring];
      done.arrive_expecting(Formula::inputs * slot_bytes);
      M3D_UNROLL
      for (int i = 0; i < Formula::inputs; ++i)
        load_box(slot(chunk, i), on_.inputs[i], row_of(chunk), column_of(chunk), done);
    }
  }

  M3D_DEVICE_INLINE void finish_chunk(const float* sums, int chunk, RowSum* rows) {
    if constexpr (Of::backward) {
      loaded_[chunk % Of::ring].wait(parities_ >> chunk % Of::ring & 1);
      parities_ ^= 1U << chunk % Of::ring;
    } else if (chunk >= Of::ring) {
      if (lane_ == 0) wait_for_stores<Of::ring - 1>();
      __syncwarp();
    }
    M3D_UNROLL
    for (int side = 0; side < 2; ++side)
      finish_fragment(sums + chunk % Of::chunks_across * 16 + side * 8, chunk, side, rows);
    publish_shared();
    __syncwarp();
    if (lane_ == 0) {
      M3D_UNROLL
      for (int i = 0; i < Of::outputs; ++i) {
        if (i < Formula::results || on_.keeps)
          store_box(on_.outputs[i], row_of(chunk), column_of(chunk), slot(chunk, i));
      }
      commit_stores();
      if (Of::backward && chunk > 0 && chunk - 1 + Of::ring < Of::chunks) {
        wait_for_stores<1>();
        load(chunk - 1 + Of::ring);
      }
    }
    __syncwarp();
  }

  M3D_DEVICE_INLINE void finish_fragment(const float* sums, int chunk, int side, RowSum* rows) const {
    uint32_t inputs[2][4] = {};
    M3D_UNROLL
    for (int i = 0; i + 1 <= Formula::inputs; ++i) load_fragment(inputs[i], slot(chunk, i) + place(side));
    uint32_t biases[2] = {};
    if constexpr (std::is_same_v<Formula, Gelu>) {
      M3D_UNROLL
      for (int i = 0; i < 2; ++i) {
        const int column = column_of(chunk) + side * 16 + i * 8;
        if (on_.bias != nullptr && column < on_.columns) biases[i] = __ldg(on_.bias + column / 2 + lane_ % 4);
      }
    }
    float outputs[8][3];
    M3D_UNROLL
    for (int i = 0; i < 8; ++i) {
      if constexpr (Of::is_exponential) {
        RowSum& row = rows[i / 2 % 2];
        row.largest = fmaxf(row.largest, sums[i]);
        row.sum += outputs[i][0] = power_of_two(sums[i] * log2_e + row.offset);
      } else {
        float products[2] = {sums[i]};
        if constexpr (Formula::products == 2) products[1] = sums[i + Of::width / 2];
        if constexpr (std::is_same_v<Formula, Gelu>) products[0] += unpack(biases[i / 4], i % 2);
        const float read[2] = {unpack(inputs[0][i / 2], i % 2), unpack(inputs[1][i / 2], i % 2)};
        Formula::apply(products, read, outputs[i]);
        M3D_UNROLL
        for (int kept = Formula::results; kept < Of::outputs; ++kept)
          outputs[i][kept] = products[kept - Formula::results];
      }
    }
    M3D_UNROLL
    for (int output = 0; output < Of::outputs; ++output) {
      uint32_t pairs[4];
      M3D_UNROLL
      for (int i = 0; i < 4; ++i) pairs[i] = pack(outputs[2 * i][output], outputs[2 * i + 1][output]);
      store_fragment(slot(chunk, output) + place(side), pairs);
    }
  }

  M3D_DEVICE_INLINE int own_row(int half, int which) const {
    return row_of(half * Of::chunks_across) + lane_ / 4 + which * 8;
  }

  M3D_DEVICE_INLINE void start_rows(RowSum* rows, float* sums, int half) const {
    const Exponentials& all = on_.exponentials;
    M3D_UNROLL
    for (int which = 0; which < 2; ++which) {
      const int row = min(own_row(half, which), on_.rows - 1);
      rows[which] = {-(all.references[row] + (on_.again ? all.excesses[row] : 0.F)) * log2_e, 0, -INFINITY};
    }
    if (const int left = on_.columns - column_of(0); left < tile_columns) {
      M3D_UNROLL
      for (int i = 0; i < tile_columns / 2; ++i)
        sums[i] = i / 4 * 8 + lane_ % 4 * 2 + i % 2 < left ? sums[i] : -INFINITY;
    }
  }

  M3D_DEVICE_INLINE void store_rows(RowSum* rows, int half) const {
    const Exponentials& all = on_.exponentials;
    M3D_UNROLL
    for (int which = 0; which < 2; ++which) {
      float sum = rows[which].sum;
      sum += __shfl_xor_sync(cuda::whole_warp, sum, 1);
      sum += __shfl_xor_sync(cuda::whole_warp, sum, 2);
      const int row = own_row(half, which);
      if (row >= on_.rows) continue;
      if (lane_ % 4 == 0) all.sums[int64_t{tile_.across} * on_.rows + row] = sum;
      const float excess = rows[which].largest + rows[which].offset * (1 / log2_e);
      if (on_.again || !(excess > Exponentials::largest_excess)) continue;
      // Positive numbers order as their bits do, and a maximum does not depend on who comes first.
      atomicMax(reinterpret_cast<int*>(all.excesses + row), __float_as_int(excess));
      *all.overflowed = 1;
    }
  }

  const Parameters& on_;
  uint32_t slots_;
  Barrier loaded_;
  int first_row_, lane_;
  uint32_t parities_ = 0;
  Tile tile_{};
};

template <class Formula>
M3D_DEVICE_INLINE void compute_tiles(const Parameters& on, Stages pipeline, int warp) {
  const int group = warp / 4;
  const int lane = threadIdx.x % cuda::warp_size;
  Finisher<Formula> finisher(on, pipeline, warp, lane);
  for (int index = group; has_tile(on, index); index += 2) {
    finisher.prepare(tile_at(on, index));
    if (index > 0) sync_at(1 + group, 2 * warpgroup_size);
    Sums sums;
    const uint32_t first = index * on.depth_steps;
    start_tile<Traits<Formula>::backward>(sums, pipeline, first, on.depth_steps, lane);
    if (has_tile(on, index + 1)) arrive_at(2 - group, 2 * warpgroup_size);
    wait_for_products<0>();
    pin(sums[0]);
    pin(sums[1]);
    pipeline.release_for_pair(first + on.depth_steps - 1, lane);
    finisher.finish(sums);
  }
  if (lane == 0) wait_for_stores<0>();
}

template <class Formula>
__global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(3 * warpgroup_size, 1)
    product_kernel(const __grid_constant__ Parameters on) {
  if (Traits<Formula>::is_exponential && on.again && *on.exponentials.overflowed == 0) return;
  const Stages pipeline{{aligned_shared()}};
  pipeline.init(2 * 4);  // The warps of one warpgroup in each block.
  if (threadIdx.x < consumer_warps * slots) pipeline.loaded(0)[threadIdx.x].init(1);
  publish_barriers();
  sync_cluster();
  // Each ends by waiting for the other block, which may still arrive at this one's barriers.
  if (const int warp = warp_index(); warp < 4) {
    give_up_registers<24>();
    if (threadIdx.x == 0) load_factors<Formula>(on, pipeline);
    __syncwarp();
    sync_cluster();
  } else {
    take_registers<240>();
    compute_tiles<Formula>(on, pipeline, warp - 4);
    __syncwarp();
    sync_cluster();
  }
}

template <class Formula>
void launch(const Product& product, Parameters& on, cudaStream_t stream) {
  using Of = Traits<Formula>;
  const auto chunks_of = [](const Matrix& matrix) { return tensor_map(matrix, chunk_rows, chunk_columns); };
  on.left = tensor_map(product.left, tile_rows, tile_depth);
  on.right[0] = tensor_map(product.right, Of::backward ? tile_depth / 2 : tile_columns / 2, 64);
  on.right[1] = product.up.right ? tensor_map(*product.up.right, tile_columns / 2, 64) : on.right[0];
  on.outputs[0] = chunks_of(product.result);
  if (product.up.result) on.outputs[1] = chunks_of(*product.up.result);
  CUtensorMap* extras = Of::backward ? on.inputs : on.outputs + 1;
  if (product.extra) extras[0] = chunks_of(*product.extra);
  if (product.up.values) extras[1] = chunks_of(*product.up.values);
  on.keeps = product.extra.has_value();
  on.bias = product.bias ? product.bias->data<const uint32_t>() : nullptr;
  on.rows = static_cast<int>(product.result.rows);
  on.columns = static_cast<int>(product.result.columns);
  on.depth_steps = static_cast<int>(cuda::divide_up(product.depth(), tile_depth));
  on.pairs_down = static_cast<int>(cuda::divide_up(on.rows, 2 * tile_rows));
  on.tiles_across = static_cast<int>(cuda::divide_up(on.columns, Of::width));
  const int64_t most_pairs = std::max<int64_t>(cached_bytes / (2 * tile_rows * product.depth() * 2), 8);
  on.pairs_in_band =
      static_cast<int>(cuda::divide_up(on.pairs_down, cuda::divide_up(on.pairs_down, most_pairs)));
  const int pairs = std::min(multiprocessors() / 2, on.pairs_down * on.tiles_across);
  if (pairs > 0)
    launch_large(product_kernel<Formula>, 2 * pairs, 3 * warpgroup_size, shared_bytes, stream, on);
}

}  // namespace

void multiply(const Product& product, cudaStream_t stream) {
  Parameters on{};
  with_formula(product.epilogue, [&]<class Formula>(Formula) { launch<Formula>(product, on, stream); });
}

void multiply(const Product& product, const Exponentials& rows, bool again, cudaStream_t stream) {
  Parameters on{};
  on.again = again;
  on.exponentials = rows;
  launch<Exponential>(product, on, stream);
}

}  // namespace m3d::cublas::hopper
