// A task is 128 keys of one head, against each tile of the queries that see them. Two warpgroups take 64 keys
// each, and keep those keys' gradients in registers. They compute the scores transposed, so that the
// probabilities and the scores' gradients feed the next products from registers (Shah and others,
// FlashAttention-3, 2024).
//
// A tile of dq gets a term from several tasks. They add in a fixed order, from the last keys to the first,
// under a counter. Tasks start in that order too, so none waits for one that has not started, and a task's
// first tile is one that it is the first to reach.
#include "../formulas.cuh"
#include "attention.hpp"
#include "instructions.cuh"

namespace m3d::cublas::hopper {
namespace {

using cuda::Bf16;
using cuda::warp_size;

constexpr int consumers = 2 * warpgroup_size;
constexpr int writers = 3;  ///< The warps that add tiles of dq, in turn, since each waits for memory.
constexpr int tile_elements = 8192;  ///< Of q, dy or dq.
constexpr int row_bytes = 128;       ///< Shared memory holds matrices as panels of 64 columns.
constexpr int key_panel = key_block * row_bytes;
/// The queries, their gradients and dq of the heads whose tasks alternate should stay in the L2 cache.
constexpr int64_t cached_bytes = 16 << 20;

struct Parameters {
  CUtensorMap q, dy, k, v;
  Matrix dk, dv;  ///< With a head for each query head.
  float* dq;
  const float *offsets, *deltas;
  const int32_t* query_segments;  ///< In the order of those two.
  const int32_t* segments;
  const float* slopes;
  int* counters;
  int seq, heads, group, planes, planes_in_band;  ///< A plane is one head of one sample.
  float scale;
};

/// The sizes for a head size, and the places in shared memory.
template <int Size>
struct Shared {
  static constexpr int queries = tile_elements / Size;
  static constexpr int panels = Size / 64;
  static constexpr int query_panel = queries * row_bytes;
  static constexpr int tile_bytes = tile_elements * 2;
  static constexpr int keys_bytes = panels * key_panel;
  static constexpr int scores_bytes = queries / 64 * key_panel;

  static constexpr int values_start = 2 * keys_bytes;
  static constexpr int stages_start = values_start + keys_bytes;
  static constexpr int scores_start = stages_start + 4 * tile_bytes;
  static constexpr int dq_start = scores_start + 2 * scores_bytes;
  static constexpr int statistics_start = dq_start + tile_elements * 4;
  static constexpr int notes_start = statistics_start + 6 * queries * 4;
  static constexpr int barriers_start = notes_start + 32;
  static constexpr int bytes = barriers_start + 8 * (11 + writers);

  uint32_t base;

  // What has two buffers takes the count of tasks, or of tiles.
  M3D_DEVICE_INLINE uint32_t k(uint32_t task) const { return base + task % 2 * keys_bytes; }
  M3D_DEVICE_INLINE uint32_t v() const { return base + values_start; }
  M3D_DEVICE_INLINE uint32_t q(uint32_t tile) const {
    return base + stages_start + tile % 2 * 2 * tile_bytes;
  }
  M3D_DEVICE_INLINE uint32_t dy(uint32_t tile) const { return q(tile) + tile_bytes; }
  M3D_DEVICE_INLINE uint32_t dscores(uint32_t tile) const {
    return base + scores_start + tile % 2 * scores_bytes;
  }
  M3D_DEVICE_INLINE uint32_t dq() const { return base + dq_start; }
  M3D_DEVICE_INLINE uint32_t offsets(uint32_t tile) const {
    return base + statistics_start + tile % 2 * 3 * queries * 4;
  }
  M3D_DEVICE_INLINE uint32_t deltas(uint32_t tile) const { return offsets(tile) + queries * 4; }
  M3D_DEVICE_INLINE uint32_t segments(uint32_t tile) const { return deltas(tile) + queries * 4; }
  /// A task's plane and block of keys. The plane is negative after the last.
  M3D_DEVICE_INLINE int2& task_note(uint32_t task) const {
    return shared_pointer<int2>(base + notes_start)[task % 2];
  }
  /// The number of the tile in dq(), and the turn of its term.
  M3D_DEVICE_INLINE int2& dq_note() const { return shared_pointer<int2>(base + notes_start)[2]; }

  M3D_DEVICE_INLINE Barrier barrier(int index) const { return Barrier{base + barriers_start}[index]; }
  M3D_DEVICE_INLINE Barrier k_full(uint32_t task) const { return barrier(task % 2); }
  M3D_DEVICE_INLINE Barrier tile_full(uint32_t tile) const { return barrier(2 + tile % 2); }
  M3D_DEVICE_INLINE Barrier v_full() const { return barrier(4); }
  M3D_DEVICE_INLINE Barrier dq_empty() const { return barrier(5); }
  static constexpr int first_for_consumers = 6;  ///< Each of their warps arrives at those from here on.
  M3D_DEVICE_INLINE Barrier k_empty(uint32_t task) const { return barrier(6 + task % 2); }
  M3D_DEVICE_INLINE Barrier tile_empty(uint32_t tile) const { return barrier(8 + tile % 2); }
  M3D_DEVICE_INLINE Barrier v_empty() const { return barrier(10); }
  M3D_DEVICE_INLINE Barrier dq_full(int writer) const { return barrier(11 + writer); }
};

/// Tasks go through a band of planes for each block of keys, so that a term of dq is there well before the
/// next.
M3D_DEVICE_INLINE int2 next_task(const Parameters& on) {
  const int blocks = on.seq / key_block;
  const int task = atomicAdd(on.counters, 1);
  if (task >= on.planes * blocks) return {-1, 0};
  const int band_start = task / (on.planes_in_band * blocks) * on.planes_in_band;
  const int width = min(on.planes_in_band, on.planes - band_start);
  const int within = task - band_start * blocks;
  return {band_start + within % width, blocks - 1 - within / width};
}

template <bool Masked, int Size>
M3D_DEVICE_INLINE void load_tasks(const Parameters& on, Shared<Size> shared) {
  using S = Shared<Size>;
  const auto load = [](uint32_t to, int panel_bytes, const CUtensorMap& from, int row, int head,
                       Barrier done) {
    M3D_UNROLL
    for (int panel = 0; panel < S::panels; ++panel)
      load_box(to + panel * panel_bytes, from, row, head * Size + panel * 64, done);
  };
  uint32_t tile = 0;
  for (uint32_t task = 0;; ++task) {
    shared.k_empty(task).wait(task / 2 % 2 ^ 1);
    const int2 note = shared.task_note(task) = next_task(on);
    if (note.x < 0) return shared.k_full(task).arrive();
    const int head = note.x % on.heads;
    const int sample_row = note.x / on.heads * on.seq;
    const int first = note.y * key_block;
    shared.k_full(task).arrive_expecting(S::keys_bytes);
    load(shared.k(task), key_panel, on.k, sample_row + first, head / on.group, shared.k_full(task));
    for (int query = first; query < on.seq; query += S::queries, ++tile) {
      shared.tile_empty(tile).wait(tile / 2 % 2 ^ 1);
      const Barrier full = shared.tile_full(tile);
      full.arrive_expecting(2 * S::tile_bytes + (Masked ? 3 : 2) * S::queries * 4);
      load(shared.q(tile), S::query_panel, on.q, sample_row + query, head, full);
      load(shared.dy(tile), S::query_panel, on.dy, sample_row + query, head, full);
      load_bytes(shared.offsets(tile), on.offsets + int64_t{note.x} * on.seq + query, S::queries * 4, full);
      load_bytes(shared.deltas(tile), on.deltas + int64_t{note.x} * on.seq + query, S::queries * 4, full);
      if constexpr (Masked) {
        load_bytes(shared.segments(tile), on.query_segments + int64_t{note.x} * on.seq + query,
                   S::queries * 4, full);
      }
      if (query != first) continue;
      shared.v_empty().wait(task % 2 ^ 1);
      shared.v_full().arrive_expecting(S::keys_bytes);
      load(shared.v(), key_panel, on.v, sample_row + first, head / on.group, shared.v_full());
    }
  }
}

template <int Size>
M3D_DEVICE_INLINE void write_tiles(const Parameters& on, Shared<Size> shared, int writer) {
  for (uint32_t parity = 0;; parity ^= 1) {
    shared.dq_full(writer).wait(parity);
    const int2 note = shared.dq_note();
    if (note.x < 0) return;
    float* sums = on.dq + int64_t{note.x} * tile_elements;
    int* counter = on.counters + 1 + note.x;
    if (note.y == 0) {
      store_bytes(sums, shared.dq(), tile_elements * 4);
    } else {
      await_turn(counter, note.y);
      add_floats(sums, shared.dq(), tile_elements * 4);
    }
    commit_stores();
    wait_for_stores<0>();
    shared.dq_empty().arrive();
    pass_turn(counter, note.y + 1);
  }
}

/// Rounds a warp's 16 rows of a result, times a factor, into a matrix. Neighbouring lanes trade halves, so
/// that four lanes fill a sector.
template <int N>
M3D_DEVICE_INLINE void store_rows(const float (&values)[N], float factor, const Matrix& to, int64_t row,
                                  int column) {
  const int lane = threadIdx.x % warp_size;
  const bool odd = lane % 2 != 0;
  Bf16* corner = reinterpret_cast<Bf16*>(to.address) + (row + lane / 4) * to.stride + column + (odd ? 8 : 0) +
                 lane % 4 / 2 * 4;
  M3D_UNROLL
  for (int i = 0; i < N / 4; ++i) {
    const int at = i / 2 * 8 + i % 2 * 2;
    const uint32_t left = pack(values[at] * factor, values[at + 1] * factor);
    const uint32_t right = pack(values[at + 4] * factor, values[at + 5] * factor);
    const uint32_t traded = __shfl_xor_sync(cuda::whole_warp, odd ? left : right, 1);
    *reinterpret_cast<uint2*>(corner + i % 2 * 8 * to.stride + i / 2 * 16) =
        odd ? uint2{traded, right} : uint2{left, traded};
  }
}

/// One thread of the two warpgroups that multiply. If `Masked`, there may be segments and slopes.
template <int Size, bool Masked>
class Consumer {
  using S = Shared<Size>;
  static constexpr int scores = S::queries / 2;  ///< A thread's, of a tile.

 public:
  M3D_DEVICE_INLINE Consumer(const Parameters& on, S shared, int warp)
      : on_(on), shared_(shared), warp_(warp), lane_(threadIdx.x % warp_size) {}

  M3D_DEVICE_INLINE void run() {
    for (;; ++task_) {
      shared_.k_full(task_).wait(task_ / 2 % 2);
      const int2 note = shared_.task_note(task_);
      const int plane = __shfl_sync(cuda::whole_warp, note.x, 0);
      const int first = __shfl_sync(cuda::whole_warp, note.y, 0) * key_block;
      if (plane < 0) break;
      float dk[Size / 2] = {};
      float dv[Size / 2] = {};
      for (int query = first; query < on_.seq; query += S::queries, ++tile_)
        take_tile(plane, first, query, dk, dv);
      release(shared_.k_empty(task_));
      const int64_t row = plane / on_.heads * on_.seq + first + warp_ * 16;
      store_rows(dk, on_.scale, on_.dk, row, plane % on_.heads * Size);
      store_rows(dv, 1, on_.dv, row, plane % on_.heads * Size);
    }
    shared_.dq_empty().wait(tile_ % 2 ^ 1);
    if (threadIdx.x == warpgroup_size) shared_.dq_note() = {-1, 0};
    for (int writer = 0; writer < writers; ++writer) release(shared_.dq_full(writer));
  }

 private:
  M3D_DEVICE_INLINE void release(Barrier barrier) const {
    __syncwarp();
    if (lane_ == 0) barrier.arrive();
  }

  /// Queues [own keys, queries] = keys queries', where both have rows of a head.
  M3D_DEVICE_INLINE void start_scores(float (&result)[scores], uint32_t keys, uint32_t queries) const {
    start_products();
    M3D_UNROLL
    for (int k = 0; k < Size / 16; ++k) {
      multiply<0, 0>(result, Factor(keys + warp_ / 4 * (key_panel / 2)) + (k / 4 * key_panel + k % 4 * 32),
                     Factor(queries) + (k / 4 * S::query_panel + k % 4 * 32), k > 0);
    }
    commit_products();
  }
  /// Queues sums += weights queries.
  M3D_DEVICE_INLINE static void start_sums(float (&sums)[Size / 2], uint32_t (&weights)[scores / 2],
                                           uint32_t queries) {
    pin(weights);
    pin(sums);
    start_products();
    M3D_UNROLL
    for (int k = 0; k < S::queries / 16; ++k)
      multiply_add<1>(sums, weights + 4 * k, Factor(queries, S::query_panel) + k * 16 * row_bytes);
    commit_products();
  }
  /// Queues this warpgroup's 64 x 64 of the tile's dq: half of its rows, or of its columns.
  M3D_DEVICE_INLINE void start_dq(float (&dq)[32]) const {
    const uint32_t own = warp_ / 4 * key_panel;
    start_products();
    M3D_UNROLL
    for (int k = 0; k < key_block / 16; ++k) {
      multiply<1, 1>(dq, Factor(shared_.dscores(tile_) + (Size == 64 ? own : 0)) + k * 16 * row_bytes,
                     Factor(shared_.k(task_) + (Size == 64 ? 0 : own)) + k * 16 * row_bytes, k > 0);
    }
    commit_products();
  }

  /// Calls `body(i, its query's number)` for each of this thread's scores. See `place_of`.
  template <class Body>
  M3D_DEVICE_INLINE void with_statistics(uint32_t statistics, const Body& body) const {
    M3D_UNROLL
    for (int first = 0; first < scores; first += 8) {
      const float4 four = shared_pointer<float4>(statistics)[first / 2 + lane_ % 4];
      const float each[8] = {four.x, four.y, four.x, four.y, four.z, four.w, four.z, four.w};
      M3D_UNROLL
      for (int i = 0; i < 8; ++i) body(first + i, each[i]);
    }
  }

  /// Turns the scores into probabilities.
  M3D_DEVICE_INLINE void exponentiate(float (&p)[scores], int plane, int first, int query) const {
    const float factor = on_.scale * log2_e;
    const int key = first + warp_ * 16 + lane_ / 4;
    // How far score 0's key is ahead of its query, and how much less than that score i's is.
    const int ahead = key - (query + lane_ % 4 * 2);
    const auto less = [](int i) { return i / 4 * 8 + i % 2 - i / 2 % 2 * 8; };
    const float slope = Masked && on_.slopes != nullptr ? __ldg(on_.slopes + plane % on_.heads) * log2_e : 0;
    with_statistics(shared_.offsets(tile_), [&](int i, float offset) {
      if constexpr (Masked) offset += slope * (static_cast<float>(ahead) - static_cast<float>(less(i)));
      p[i] = power_of_two(p[i] * factor + offset);
    });
    if (query < first + key_block) {
      M3D_UNROLL
      for (int i = 0; i < scores; ++i) p[i] = ahead > less(i) ? 0.F : p[i];
    }
    if (Masked && on_.segments != nullptr) {
      const int32_t* of_key = on_.segments + plane / on_.heads * on_.seq + key;
      const int32_t own[2] = {__ldg(of_key), __ldg(of_key + 8)};
      with_statistics(shared_.segments(tile_),
                      [&](int i, float bits) { p[i] = __float_as_int(bits) == own[i / 2 % 2] ? p[i] : 0.F; });
    }
  }

  M3D_DEVICE_INLINE void take_tile(int plane, int first, int query, float (&dk)[Size / 2],
                                   float (&dv)[Size / 2]) {
    float p[scores];
    float dp[scores];
    shared_.tile_full(tile_).wait(tile_ / 2 % 2);
    start_scores(p, shared_.k(task_), shared_.q(tile_));
    if (query == first) shared_.v_full().wait(task_ % 2);
    start_scores(dp, shared_.v(), shared_.dy(tile_));

    wait_for_products<1>();
    pin(p);
    exponentiate(p, plane, first, query);
    pin(p);

    wait_for_products<0>();
    pin(dp);
    if (query + S::queries == on_.seq) release(shared_.v_empty());
    with_statistics(shared_.deltas(tile_), [&](int i, float delta) { dp[i] = p[i] * (dp[i] - delta); });
    uint32_t probabilities[scores / 2];
    uint32_t dscores[scores / 2];
    M3D_UNROLL
    for (int i = 0; i < scores / 2; ++i) {
      probabilities[i] = pack(p[2 * i], p[2 * i + 1]);
      dscores[i] = pack(dp[2 * i], dp[2 * i + 1]);
    }
    start_sums(dv, probabilities, shared_.dy(tile_));

    const uint32_t own_row = shared_.dscores(tile_) + (warp_ * 16 + lane_ % 16) * row_bytes;
    M3D_UNROLL
    for (int i = 0; i < scores / 8; ++i)
      store_fragment(own_row + i / 4 * key_panel + ((i % 4 * 2 + lane_ / 16) ^ lane_ % 8) * 16,
                     dscores + 4 * i);
    publish_shared();
    sync_at(1, consumers);
    float dq[32];
    start_dq(dq);
    start_sums(dk, dscores, shared_.q(tile_));

    wait_for_products<1>();
    pin(dq);
    pin(dv);
    hand_over(dq, {plane * (on_.seq / S::queries) + query / S::queries, (query - first) / key_block});
    wait_for_products<0>();
    pin(dk);
    release(shared_.tile_empty(tile_));
  }

  /// A tile of dq stays in the order of the registers until `finish_kernel`.
  M3D_DEVICE_INLINE void hand_over(const float (&dq)[32], int2 note) const {
    shared_.dq_empty().wait(tile_ % 2 ^ 1);
    float4* own = shared_pointer<float4>(shared_.dq()) + (threadIdx.x - warpgroup_size);
    M3D_UNROLL
    for (int i = 0; i < 8; ++i) own[i * consumers] = {dq[4 * i], dq[4 * i + 1], dq[4 * i + 2], dq[4 * i + 3]};
    if (threadIdx.x == warpgroup_size) shared_.dq_note() = note;
    publish_shared();
    release(shared_.dq_full(tile_ % writers));
  }

  const Parameters& on_;
  S shared_;
  int warp_, lane_;
  uint32_t task_ = 0, tile_ = 0;
};

template <int Size, bool Masked>
__global__ void __launch_bounds__(3 * warpgroup_size, 1)
    gradient_kernel(const __grid_constant__ Parameters on) {
  const Shared<Size> shared{aligned_shared()};
  if (threadIdx.x < 11 + writers)
    shared.barrier(threadIdx.x)
        .init(threadIdx.x < Shared<Size>::first_for_consumers ? 1 : consumers / warp_size);
  publish_barriers();
  __syncthreads();
  if (const int warp = warp_index(); warp < 4) {
    give_up_registers<24>();
    if (threadIdx.x % warp_size != 0) return;
    warp == 0 ? load_tasks<Masked>(on, shared) : write_tiles(on, shared, warp - 1);
  } else {
    take_registers<240>();
    Consumer<Size, Masked>(on, shared, warp - 4).run();
  }
}

/// Where a query's statistics lie, so that a lane finds those of its four columns among 16 side by side.
M3D_DEVICE_INLINE int place_of(int query) {
  return query / 16 * 16 + query % 8 / 2 * 4 + query / 8 % 2 * 2 + query % 2;
}

/// Block (x, y) takes 64 positions of the head y. It also clears the counters.
template <int Size>
__global__ void __launch_bounds__(consumers)
    statistics_kernel(Matrix dy, Matrix y, const float* lse, int seq, float* offsets, float* deltas,
                      int* counters, const int32_t* segments, int32_t* query_segments) {
  constexpr int lanes = Size / 8;
  constexpr int rounds = 64 * lanes / consumers;
  const int64_t first = int64_t{blockIdx.x} * 64;
  const int64_t start = (first / seq * gridDim.y + blockIdx.y) * seq + first % seq;
  if (threadIdx.x < 2) counters[start / 64 + threadIdx.x] = 0;
  cuda::Pack<Bf16, 8> packs[rounds][2];
  M3D_UNROLL
  for (int i = 0; i < 2 * rounds; ++i) {
    const Matrix& from = i % 2 == 0 ? dy : y;
    const int64_t row = first + (i / 2 * consumers + threadIdx.x) / lanes;
    packs[i / 2][i % 2] = cuda::load<8>(reinterpret_cast<Bf16*>(from.address) + row * from.stride +
                                            blockIdx.y * Size + threadIdx.x % lanes * 8,
                                        8);
  }
  if (threadIdx.x < 64) offsets[start + place_of(threadIdx.x)] = -lse[start + threadIdx.x] * log2_e;
  if (threadIdx.x < 64 && segments != nullptr)
    query_segments[start + place_of(threadIdx.x)] = segments[first + threadIdx.x];
  M3D_UNROLL
  for (int i = 0; i < rounds; ++i) {
    float sum = 0;
    M3D_UNROLL
    for (int c = 0; c < 8; ++c)
      sum += static_cast<float>(packs[i][0].get(c)) * static_cast<float>(packs[i][1].get(c));
    M3D_UNROLL
    for (int other = lanes / 2; other > 0; other /= 2) sum += __shfl_xor_sync(cuda::whole_warp, sum, other);
    if (threadIdx.x % lanes == 0) deltas[start + place_of((i * consumers + threadIdx.x) / lanes)] = sum;
  }
}

/// A block for each tile of dq, from the last, which may still be in the cache.
template <int Size>
__global__ void __launch_bounds__(consumers)
    finish_kernel(const float4* sums, Matrix dq, int seq, int heads, float scale) {
  constexpr int queries = Shared<Size>::queries;
  const int tile = gridDim.x - 1 - blockIdx.x;
  float values[32];
  M3D_UNROLL
  for (int i = 0; i < 8; ++i) {
    const float4 four = sums[int64_t{tile} * (tile_elements / 4) + i * consumers + threadIdx.x];
    memcpy(values + 4 * i, &four, sizeof four);
  }
  const int plane = tile / (seq / queries);
  const int warp = threadIdx.x / warp_size;
  store_rows(values, scale, dq, plane / heads * seq + tile % (seq / queries) * queries + warp * 16 % queries,
             plane % heads * Size + warp * 16 / queries * 64);
}

/// Adds up the gradients of each group of heads: of the keys in the first half of the grid, and then of the
/// values.
__global__ void group_kernel(const __grid_constant__ std::array<Matrix, 4> matrices, int size) {
  const Matrix& from = matrices[2 * blockIdx.y];
  const Matrix& to = matrices[2 * blockIdx.y + 1];
  const int group = static_cast<int>(from.columns / to.columns);
  cuda::for_each_pack<8>(to.rows * to.columns, [&](int64_t at, int64_t /*left*/) {
    const int64_t row = at / to.columns;
    const auto column = static_cast<int>(at % to.columns);
    const Bf16* terms = reinterpret_cast<Bf16*>(from.address) + row * from.stride +
                        column / size * group * size + column % size;
    cuda::Floats<8> sum{};
    for (int head = 0; head < group; ++head) {
      const cuda::Floats<8> term = cuda::load<8>(terms + head * size, 8).floats();
      M3D_UNROLL
      for (int i = 0; i < 8; ++i) sum[i] += term[i];
    }
    cuda::store(reinterpret_cast<Bf16*>(to.address) + row * to.stride + column, 8, sum);
  });
}

template <int Size>
void launch_all(const AttentionGradient& of, std::byte* workspace, const Launch& launch) {
  constexpr int queries = Shared<Size>::queries;
  const AttentionScratch scratch(of);
  const auto floats = [&](int64_t offset) { return reinterpret_cast<float*>(workspace + offset); };
  const auto of_each_head = [&](const Matrix& result, int64_t offset) {
    const Matrix partial{{M3D_BF16, of.q.rows, of.q.columns, of.q.columns},
                         reinterpret_cast<uintptr_t>(workspace + offset)};
    return of.is_grouped() ? partial : result;
  };
  const int64_t planes = of.batch * of.heads();
  const int64_t most_planes = std::max<int64_t>(cached_bytes / (of.seq * Size * 8), 1);
  auto* query_segments = reinterpret_cast<int32_t*>(workspace + scratch.segments);
  const Parameters on{tensor_map(of.q, queries, 64),
                      tensor_map(of.dy, queries, 64),
                      tensor_map(of.k, key_block, 64),
                      tensor_map(of.v, key_block, 64),
                      of_each_head(of.dk, scratch.dk),
                      of_each_head(of.dv, scratch.dv),
                      floats(scratch.dq),
                      floats(scratch.offsets),
                      floats(scratch.deltas),
                      query_segments,
                      of.segments,
                      of.slopes,
                      reinterpret_cast<int*>(workspace + scratch.counters),
                      static_cast<int>(of.seq),
                      static_cast<int>(of.heads()),
                      static_cast<int>(of.q.columns / of.k.columns),
                      static_cast<int>(planes),
                      static_cast<int>(cuda::divide_up(planes, cuda::divide_up(planes, most_planes))),
                      of.scale};

  cuda::launch(statistics_kernel<Size>,
               {{cuda::blocks_for(of.q.rows, 64), static_cast<unsigned>(on.heads)}, consumers}, launch, of.dy,
               of.y, of.lse, on.seq, floats(scratch.offsets), floats(scratch.deltas), on.counters,
               of.segments, query_segments);
  launch_large(of.masked ? gradient_kernel<Size, true> : gradient_kernel<Size, false>,
               static_cast<int>(std::min<int64_t>(multiprocessors(), planes * of.seq / key_block)),
               3 * warpgroup_size, Shared<Size>::bytes, cuda::native(launch.stream()), on);
  cuda::launch(finish_kernel<Size>, {cuda::blocks_for(planes * of.seq, queries), consumers}, launch,
               reinterpret_cast<const float4*>(on.dq), of.dq, on.seq, on.heads, on.scale);
  if (!of.is_grouped()) return;
  cuda::Grid grid = cuda::pack_grid<8>(of.dk.rows * of.dk.columns);
  grid.blocks.y = 2;
  cuda::launch(group_kernel, grid, launch, std::array{on.dk, of.dk, on.dv, of.dv}, Size);
}

}  // namespace

void differentiate(const AttentionGradient& gradient, std::byte* workspace, const Launch& launch) {
  gradient.head_size == 64 ? launch_all<64>(gradient, workspace, launch)
                           : launch_all<128>(gradient, workspace, launch);
}

}  // namespace m3d::cublas::hopper
