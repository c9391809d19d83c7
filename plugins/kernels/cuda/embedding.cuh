// Table look-up, and its gradient.
//
// The gradient uses no atomics, so it is the same on every run. The rows are sorted by id and divided into
// chunks of one size, so a frequent token is shared among many blocks. The chunk in which an id's run starts
// adds its part to the table. A later chunk of that run leaves a carry, and a last kernel adds those.
#pragma once

#include <bit>

#include "shared.cuh"

namespace m3d::cuda {

struct Lookup {
  Lookup(Tensor table, const int32_t* row_ids, Extent id_count, int64_t first)
      : ids(row_ids), rows(id_count), entries(cuda::rows(table)), first_row(first), n(table.width()) {}
  /// With the ids and the attribute of `embedding`.
  Lookup(const Call& call, Tensor table)
      : Lookup(table, call.input(1).data<int32_t>(), elements(call.input(1)),
               call.attributes().integer("first_row")) {}

  /// The table's row for this row of ids, or -1.
  M3D_DEVICE_INLINE int64_t entry(int64_t row) const {
    const int64_t found = ids[row] - first_row;
    return found >= 0 && found < entries.get() ? found : -1;
  }

  const int32_t* ids;
  Extent rows, entries;
  int64_t first_row, n;
};

template <class T>
__global__ void embedding_kernel(const T* table, Lookup lookup, T* y) {
  constexpr int pack = 16 / sizeof(T);
  const int64_t n = lookup.n;
  for_each_row(lookup.rows.get(), [&](int64_t row, int lane) {
    const int64_t entry = lookup.entry(row);
    for (int64_t at = lane * pack; at < n; at += warp_size * pack)
      store(y + row * n + at, n - at,
            entry >= 0 ? load<pack>(table + entry * n + at, n - at) : Pack<T, pack>{});
  });
}

template <class T>
__global__ void embedding_add_kernel(const T* table, Lookup lookup, const T* sum, T* y) {
  const int64_t n = lookup.n;
  for_each_row(lookup.rows.get(), [&](int64_t row, int lane) {
    const int64_t entry = lookup.entry(row);
    for (int64_t at = lane * 8; at < n; at += warp_size * 8) {
      const Pack<T, 8> found = entry < 0 ? Pack<T, 8>{} : load<8>(table + at + entry * n, n - at);
      Floats<8> values = load<8>(sum + row * n + at, n - at).floats();
      M3D_UNROLL
      for (int i = 0; i < 8; ++i) values[i] += static_cast<float>(found.get(i));
      store(y + row * n + at, n - at, values);
    }
  });
}

struct EmbeddingAdd : OnFloats {
  static constexpr KernelInfo info = counted(M3D_OP_EMBEDDING_ADD, 3, {"first_row"});

  void launch(const Call& call, const Launch& where) const {
    const Lookup lookup(call, call.input(0));
    with_type(call.input(0).dtype(), [&]<class T>(T) {
      cuda::launch(embedding_add_kernel<T>, row_grid(lookup.rows.bound), where, call.input(0).data<T>(),
                   lookup, call.input(2).data<T>(), call.output(0).data<T>());
    });
  }
};

struct Embedding : OnFloats {
  static constexpr KernelInfo info = counted(M3D_OP_EMBEDDING, 2, {"first_row"});

  void launch(const Call& call, const Launch& where) const {
    const Lookup lookup(call, call.input(0));
    with_type(call.input(0).dtype(), [&]<class T>(T) {
      cuda::launch(embedding_kernel<T>, row_grid(lookup.rows.bound), where, call.input(0).data<T>(), lookup,
                   call.output(0).data<T>());
    });
  }
};

/// An entry in the high half and a row in the low half, so no two are equal.
using Key = uint64_t;
inline constexpr uint32_t no_entry = 0xFFFFFFFF;
inline constexpr int chunk_rows = 32;

M3D_DEVICE_INLINE uint32_t entry_of(Key key) { return static_cast<uint32_t>(key >> 32U); }

/// How many of these sorted keys are below `key`.
M3D_DEVICE_INLINE int64_t keys_below(const Key* keys, int64_t count, Key key) {
  int64_t low = 0;
  while (low < count) {
    const int64_t middle = (low + count) / 2;
    keys[middle] < key ? low = middle + 1 : count = middle;
  }
  return low;
}

/// Each block makes the keys of a tile, which has two for each thread, and sorts them with a bitonic network.
static __global__ void sort_tiles_kernel(Lookup lookup, Key* tiles) {
  M3D_DYNAMIC_SHARED(Key, keys);
  const unsigned tile = 2 * blockDim.x;
  const int64_t first = int64_t{blockIdx.x} * tile;
  for (unsigned i = threadIdx.x; i < tile; i += blockDim.x) {
    const int64_t entry = first + i < lookup.rows.get() ? lookup.entry(first + i) : -1;
    keys[i] = Key{entry >= 0 ? static_cast<uint32_t>(entry) : no_entry} << 32U | static_cast<Key>(first + i);
  }
  for (unsigned run = 2; run <= tile; run *= 2) {
    for (unsigned gap = run / 2; gap > 0; gap /= 2) {
      __syncthreads();  // Another warp may have written this step's pair.
      const unsigned low = 2 * threadIdx.x - (threadIdx.x & (gap - 1));
      const Key a = keys[low];
      const Key b = keys[low + gap];
      if ((a > b) == ((low & run) == 0)) {
        keys[low] = b;
        keys[low + gap] = a;
      }
    }
  }
  __syncthreads();
  for (unsigned i = threadIdx.x; i < tile; i += blockDim.x) tiles[first + i] = keys[i];
}

/// A key's place is the number of keys below it in all tiles.
static __global__ void merge_tiles_kernel(const Key* tiles, int64_t tile, int64_t count, Key* sorted) {
  for_each_pack<1>(count, [&](int64_t at, int64_t /*left*/) {
    int64_t place = 0;
    for (int64_t first = 0; first < count; first += tile) place += keys_below(tiles + first, tile, tiles[at]);
    sorted[place] = tiles[at];
  });
}

M3D_DEVICE_INLINE void add_pack(Floats<8>& sums, const Floats<8>& terms) {
  M3D_UNROLL
  for (int i = 0; i < 8; ++i) sums[i] += terms[i];
}

M3D_DEVICE_INLINE void add_to_memory(float* total, int64_t left, Floats<8> sums) {
  add_pack(sums, load<8>(total, left).floats());
  store(total, left, sums);
}

/// Whether this chunk starts in the middle of a run.
M3D_DEVICE_INLINE bool continues(const Key* sorted, int64_t chunk) {
  return chunk > 0 && entry_of(sorted[chunk * chunk_rows - 1]) == entry_of(sorted[chunk * chunk_rows]);
}

template <class T>
__global__ void add_chunks_kernel(const T* dy, const Key* sorted, int64_t n, float* dtable, float* carries) {
  const int64_t chunk = blockIdx.x;
  const Key* keys = sorted + chunk * chunk_rows;
  for (int64_t at = threadIdx.x * 8; at < n; at += blockDim.x * 8) {
    bool carried = continues(sorted, chunk);
    Floats<8> sums{};
    for (int i = 0; i < chunk_rows && entry_of(keys[i]) != no_entry; ++i) {
      const uint32_t entry = entry_of(keys[i]);
      add_pack(sums, load<8>(dy + static_cast<uint32_t>(keys[i]) * n + at, n - at).floats());
      if (i + 1 < chunk_rows && entry_of(keys[i + 1]) == entry) continue;
      carried ? store(carries + chunk * n + at, n - at, sums)
              : add_to_memory(dtable + entry * n + at, n - at, sums);
      carried = false;
      sums = {};
    }
  }
}

/// The block of a run's first carry adds all of that run's.
static __global__ void add_carries_kernel(const float* carries, const Key* sorted, int64_t n, float* dtable) {
  const int64_t chunk = blockIdx.x;
  const uint32_t entry = entry_of(sorted[chunk * chunk_rows]);
  if (entry == no_entry || !continues(sorted, chunk)) return;
  if (continues(sorted, chunk - 1) && entry_of(sorted[(chunk - 1) * chunk_rows]) == entry) return;
  const int64_t end =
      divide_up(keys_below(sorted, int64_t{gridDim.x} * chunk_rows, Key{entry + 1} << 32U), chunk_rows);
  for (int64_t column = threadIdx.x; column < n; column += blockDim.x) {
    float sum = 0;
    for (int64_t other = chunk; other < end; ++other) sum += carries[other * n + column];
    dtable[entry * n + column] += sum;
  }
}

class EmbeddingGrad {
 public:
  static constexpr KernelInfo info = counted(M3D_OP_EMBEDDING_GRAD, 3, {"first_row"});

  static void supports(const Call& call) {
    require_float(call.input(0));
    if (elements(call.input(1)).bound > INT32_MAX) throw declined("it takes fewer than 2^31 ids");
  }

  explicit EmbeddingGrad(const Call& call) : n_(call.input(2).width()) {
    const int64_t rows = elements(call.input(1)).bound;
    tile_ = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(rows, 64, 2048))));
    keys_ = divide_up(rows, tile_) * tile_;
    chunks_ = blocks_for(rows, chunk_rows);
  }
  std::size_t workspace() const { return 2 * keys_ * sizeof(Key) + chunks_ * n_ * sizeof(float); }

  void launch(const Call& call, const Launch& where) const {
    Key* tiles = where.workspace<Key>();
    Key* sorted = tiles + keys_;
    auto* carries = reinterpret_cast<float*>(sorted + keys_);
    float* dtable = call.input(2).data<float>();
    cuda::launch(sort_tiles_kernel,
                 {blocks_for(keys_, tile_), static_cast<unsigned>(tile_ / 2), tile_ * sizeof(Key)}, where,
                 Lookup(call, call.input(2)), tiles);
    cuda::launch(merge_tiles_kernel, pack_grid<1>(keys_), where, tiles, tile_, keys_, sorted);
    with_type(call.input(0).dtype(), [&]<class T>(T) {
      cuda::launch(add_chunks_kernel<T>, {chunks_, warps_for(divide_up(n_, 8), 256)}, where,
                   call.input(0).data<T>(), sorted, n_, dtable, carries);
    });
    cuda::launch(add_carries_kernel, {chunks_, warps_for(n_, 512)}, where, carries, sorted, n_, dtable);
  }

 private:
  int64_t n_, tile_, keys_;
  unsigned chunks_;
};

}  // namespace m3d::cuda
