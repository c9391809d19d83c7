// The matrix product's micro-kernels and packing with Highway, compiled for each instruction set.
#include "tiles.hpp"

#include <algorithm>
#include <cstring>

#include "targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tiles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace m3d::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats floats;
constexpr int64_t lanes = hn::MaxLanes(floats);

// A tile's sums, one row of b and one element of a fill the registers: 29 of 32, or 15 of 16.
constexpr int tile_vectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int64_t width = tile_vectors * lanes;
/// A tile prefetches at most one line in this many steps of depth, which are 48 multiply-adds.
constexpr int steps_per_prefetch = 8 / tile_vectors;

/// Adds the outer product of a column of a and a row of b.
template <int Height, int Vectors>
HWY_INLINE void step(const float* a, int64_t a_row, const float* b, Vector (&sums)[Height][Vectors]) {
  Vector row[Vectors];
#pragma GCC unroll 4
  for (int j = 0; j < Vectors; ++j) row[j] = hn::LoadU(floats, b + j * lanes);
#pragma GCC unroll 6
  for (int i = 0; i < Height; ++i) {
    const Vector element = hn::Set(floats, a[i * a_row]);
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) sums[i][j] = hn::MulAdd(element, row[j], sums[i][j]);
  }
}

/// How a tile spreads its prefetches over its depth. A burst of them would fill the cache's queue of misses,
/// and stall the loads of b.
struct Pace {
  Pace(const Block& block, Ahead ahead) : rows_of_c(block.panels ? tile_rows : 0) {
    int64_t wanted = rows_of_c;
    for (const Lookahead& region : ahead) wanted += region.share();
    if (wanted == 0) return;
    gap = std::max<int64_t>(block.depth / wanted, steps_per_prefetch);
    turns = block.depth / gap;
  }

  int64_t rows_of_c;
  int64_t gap = 0;    ///< The steps of depth that follow each prefetch.
  int64_t turns = 0;  ///< How many of those fit.
};

/// One register tile of a block, whose operands start at a and b.
template <int Height, int Vectors>
HWY_INLINE void tile(const Block& block, const float* a, const float* b, Target c, Source addend, Pace pace,
                     Ahead ahead) {
  Vector sums[Height][Vectors];
#pragma GCC unroll 6
  for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) sums[i][j] = hn::Zero(floats);
  }
  const int64_t a_row = block.a_row;
  const int64_t a_step = block.a_step;
  const int64_t b_step = block.b.stride;
  int64_t left = block.depth;
  // Unrolled, these loops make GCC spill sums.
  for (int64_t i = 0; i < Height && i < pace.rows_of_c && pace.turns > 0;
       ++i, --pace.turns, left -= pace.gap) {
    for (int64_t j = 0; j < Vectors * lanes; j += line) __builtin_prefetch(c[i] + j + lanes - 1);
#pragma GCC unroll 1
    for (int64_t k = 0; k < pace.gap; ++k, a += a_step, b += b_step) step(a, a_row, b, sums);
  }
  for (Lookahead& region : ahead) {
    for (int64_t count = region.take(pace.turns); count > 0; --count, --pace.turns, left -= pace.gap) {
      __builtin_prefetch(region.next(), 0, 2);
#pragma GCC unroll 1
      for (int64_t k = 0; k < pace.gap; ++k, a += a_step, b += b_step) step(a, a_row, b, sums);
    }
  }
#pragma GCC unroll 1
  for (; left > 0; --left, a += a_step, b += b_step) step(a, a_row, b, sums);
  if (addend.data != nullptr) {
#pragma GCC unroll 6
    for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j)
        sums[i][j] = hn::Add(sums[i][j], hn::LoadU(floats, addend[i] + j * lanes));
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) hn::StoreU(sums[i][j], floats, c[i] + j * lanes);
  }
}

/// `count` tiles side by side, which share their rows of a.
template <int Height, int Vectors>
void tile_row(const Block& block, const float* a, const float* b, Target c, Source addend, int64_t count,
              Ahead ahead) {
  const Pace pace(block, ahead);
  const int64_t b_panel = block.panels ? width * block.depth : width;
  for (int64_t i = 0; i < count; ++i) {
    tile<Height, Vectors>(block, a, b + i * b_panel, {c.data + i * width, c.stride},
                          addend.from(0, i * width), pace, ahead);
  }
}

using TileRow = void (*)(const Block&, const float*, const float*, Target, Source, int64_t, Ahead);

template <int Height>
constexpr std::array<TileRow, 4> tiles_of_height{tile_row<Height, 1>, tile_row<Height, 2>,
                                                 tile_row<Height, std::min(3, tile_vectors)>,
                                                 tile_row<Height, tile_vectors>};
/// By rows and by vectors, each from 1.
constexpr std::array<std::array<TileRow, 4>, tile_rows> tile_table{tiles_of_height<1>, tiles_of_height<2>,
                                                                   tiles_of_height<3>, tiles_of_height<4>,
                                                                   tiles_of_height<5>, tiles_of_height<6>};

/// Writes a tile whose last vector reaches past the end of c's rows.
void store_ragged(Source sums, int64_t rows, int64_t columns, Target c, Source addend) {
  for (int64_t i = 0; i < rows; ++i) {
    if (addend.data == nullptr) {
      std::copy_n(sums[i], columns, c[i]);
    } else {
      for (int64_t j = 0; j < columns; ++j) c[i][j] = sums[i][j] + addend[i][j];
    }
  }
}

void multiply(const Block& block, Ahead ahead) {
  const int64_t whole = block.columns / width * width;
  const int64_t columns = block.columns - whole;
  for (int64_t row = 0; row < block.rows; row += tile_rows) {
    while (!ahead.empty() && ahead.front().done()) ahead = ahead.subspan(1);
    while (!ahead.empty() && ahead.back().done()) ahead = ahead.first(ahead.size() - 1);
    const int64_t rows = std::min(tile_rows, block.rows - row);
    const float* a = block.a + row * block.a_row;
    tile_table[rows - 1].back()(block, a, block.b.data, block.c.from(row, 0), block.addend.from(row, 0),
                                whole / width, ahead);
    if (columns == 0) continue;
    const TileRow run = tile_table[rows - 1][(columns - 1) / lanes];
    const float* b = block.b.data + (block.panels ? whole * block.depth : whole);
    if (columns % lanes == 0) {
      run(block, a, b, block.c.from(row, whole), block.addend.from(row, whole), 1, ahead);
    } else {
      float sums[tile_rows * width];
      run(block, a, b, {sums, width}, {}, 1, ahead);
      store_ragged({sums, width}, rows, columns, block.c.from(row, whole), block.addend.from(row, whole));
    }
  }
}

// Dot products of this many rows of a with this many of b fill the registers as a tile does.
constexpr int dot_rows = tile_vectors == 4 ? 4 : 3;
constexpr int dot_columns = 4;

/// For what is left of a row after its whole vectors.
HWY_NOINLINE float add_products(float total, const float* a, const float* b, int64_t count) {
  for (int64_t k = 0; k < count; ++k) total += a[k] * b[k];
  return total;
}

/// The elements of c from (row, column) on. It prefetches the rows of b that lie `ahead` floats further.
template <int Height, int Columns>
void dot_tile(const Dots& all, int64_t row, int64_t column, int64_t ahead) {
  const Source a = all.a.from(row, 0);
  const Source b = all.b.from(column, 0);
  const int64_t whole = all.depth / lanes * lanes;
  Vector sums[Height][Columns];
#pragma GCC unroll 16
  for (int i = 0; i < Height * Columns; ++i) sums[i / Columns][i % Columns] = hn::Zero(floats);
#pragma GCC unroll 1
  for (int64_t k = 0; k < whole; k += lanes) {
#pragma GCC unroll 4
    for (int j = 0; j < Columns; ++j) {
      __builtin_prefetch(b[j] + k + ahead, 0, 2);
      const Vector part = hn::LoadU(floats, b[j] + k);
#pragma GCC unroll 4
      for (int i = 0; i < Height; ++i) sums[i][j] = hn::MulAdd(hn::LoadU(floats, a[i] + k), part, sums[i][j]);
    }
  }
  float totals[Height][Columns];
#pragma GCC unroll 16
  for (int i = 0; i < Height * Columns; ++i)
    totals[i / Columns][i % Columns] = hn::GetLane(hn::SumOfLanes(floats, sums[i / Columns][i % Columns]));
  for (int i = 0; i < Height; ++i) {
    for (int j = 0; j < Columns; ++j) {
      const float total = whole < all.depth
                              ? add_products(totals[i][j], a[i] + whole, b[j] + whole, all.depth - whole)
                              : totals[i][j];
      all.c[row + i][column + j] =
          all.addend.data != nullptr ? total + all.addend[row + i][column + j] : total;
    }
  }
}

template <int Columns>
void dot_columns_from(const Dots& all, int64_t column) {
  constexpr std::array by_height{dot_tile<1, Columns>, dot_tile<2, Columns>, dot_tile<3, Columns>,
                                 dot_tile<dot_rows, Columns>};
  const int64_t ahead = std::min<int64_t>(Columns, all.columns - column - Columns) * all.b.stride;
  for (int64_t row = 0; row < all.rows; row += dot_rows)
    by_height[std::min<int64_t>(dot_rows, all.rows - row) - 1](all, row, column, ahead);
}

void dots(const Dots& all) {
  int64_t column = 0;
  for (; column + dot_columns <= all.columns; column += dot_columns)
    dot_columns_from<dot_columns>(all, column);
  for (; column < all.columns; ++column) dot_columns_from<1>(all, column);
}

/// `copy` for rows that hold at least one vector. A row's last vector overlaps the one before it.
template <class D>
void copy_vectors(D d, Source from, int64_t rows, int64_t columns, float factor, Source addend, Target to) {
  constexpr int64_t size = hn::MaxLanes(D());
  const auto scale = hn::Set(d, factor);
  for (int64_t i = 0; i < rows; ++i) {
    const auto value = [&](int64_t j) HWY_ATTR {
      const auto x = hn::LoadU(d, from[i] + j);
      return addend.data != nullptr ? hn::MulAdd(scale, x, hn::LoadU(d, addend[i] + j)) : hn::Mul(scale, x);
    };
    const auto last = value(columns - size);
    for (int64_t j = 0; j < columns - size; j += size) hn::StoreU(value(j), d, to[i] + j);
    hn::StoreU(last, d, to[i] + columns - size);
  }
}

void copy(Source from, int64_t rows, int64_t columns, float factor, Source addend, Target to) {
  if (columns >= lanes) return copy_vectors(floats, from, rows, columns, factor, addend, to);
  copy_vectors(hn::CappedTag<float, 1>(), from, rows, columns, factor, addend, to);
}

#if HWY_TARGET != HWY_SCALAR
// More than eight rows at once would evict each other from the L1 cache at power-of-two strides.
using Strip = hn::CappedTag<float, 8>;
constexpr Strip strip;
constexpr int64_t strip_rows = hn::MaxLanes(strip);

/// Four floats from `first` in the lower 128 bits, and those four rows down in any upper half.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D d, const float* first, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, first);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, hn::LoadU(half, first + 4 * stride), hn::LoadU(half, first));
  }
}

/// Transposes [strip_rows, 4].
HWY_INLINE void transpose_strip(Source from, float factor, Target to) {
  const auto row0 = load_quads(strip, from[0], from.stride);
  const auto row1 = load_quads(strip, from[1], from.stride);
  const auto row2 = load_quads(strip, from[2], from.stride);
  const auto row3 = load_quads(strip, from[3], from.stride);
  const auto even_low = hn::InterleaveLower(strip, row0, row2);
  const auto even_high = hn::InterleaveUpper(strip, row0, row2);
  const auto odd_low = hn::InterleaveLower(strip, row1, row3);
  const auto odd_high = hn::InterleaveUpper(strip, row1, row3);
  const auto scale = hn::Set(strip, factor);
  hn::StoreU(hn::Mul(scale, hn::InterleaveLower(strip, even_low, odd_low)), strip, to[0]);
  hn::StoreU(hn::Mul(scale, hn::InterleaveUpper(strip, even_low, odd_low)), strip, to[1]);
  hn::StoreU(hn::Mul(scale, hn::InterleaveLower(strip, even_high, odd_high)), strip, to[2]);
  hn::StoreU(hn::Mul(scale, hn::InterleaveUpper(strip, even_high, odd_high)), strip, to[3]);
}
#endif

void transpose(Source from, int64_t rows, int64_t columns, float factor, Target to) {
  int64_t whole_rows = 0;
  const int64_t whole_columns = columns / 4 * 4;
#if HWY_TARGET != HWY_SCALAR
  for (; whole_rows + strip_rows <= rows; whole_rows += strip_rows) {
    for (int64_t j = 0; j < whole_columns; j += 4) {
      transpose_strip({from[whole_rows] + j, from.stride}, factor, {to[j] + whole_rows, to.stride});
    }
  }
#endif
  for (int64_t i = whole_columns == columns ? whole_rows : 0; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j) to[j][i] = factor * from[i][j];
  }
}

void pack_panels(Source from, int64_t depth, int64_t columns, float* panels) {
  const int64_t whole = columns / width * width;
  // A few rows at a time, so that the reads and the writes both run along cache lines.
  constexpr int64_t group = 8;
  for (int64_t first = 0; first < depth; first += group) {
    const int64_t last = std::min(depth, first + group);
    for (int64_t column = 0; column < whole; column += width) {
      for (int64_t k = first; k < last; ++k) {
        float* to = panels + column * depth + k * width;
        for (int64_t j = 0; j < width; j += lanes)
          hn::Store(hn::LoadU(floats, from[k] + column + j), floats, to + j);
      }
    }
  }
  for (int64_t k = 0; whole < columns && k < depth; ++k) {
    float* to = panels + whole * depth + k * width;
    std::fill(std::copy(from[k] + whole, from[k] + columns, to), to + width, 0.0F);
  }
}

void pack_slivers(Source from, int64_t depth, int64_t count, Target slivers, float* sums) {
  // The rows are short and far apart, so the hardware does not prefetch them.
  constexpr int64_t rows_ahead = 4;
  for (int64_t k = 0; k < depth; ++k) {
    const float* row = from[k];
    float* to = slivers.data + k * sliver_step;
    for (int64_t j = 0; k + rows_ahead < depth && j < count; j += line)
      __builtin_prefetch(from[k + rows_ahead] + j);
    int64_t i = 0;
    // Copying two floats too many makes each copy one vector.
    for (; i + sliver_step <= count; i += tile_rows, to += slivers.stride) {
      std::memcpy(to, row + i, sliver_step * sizeof(float));
    }
    for (; i + tile_rows <= count; i += tile_rows, to += slivers.stride) {
      std::memcpy(to, row + i, tile_rows * sizeof(float));
    }
    for (int64_t j = 0; i + j < count; ++j) to[j] = row[i + j];
    if (sums == nullptr) continue;
    for (i = 0; i + lanes <= count; i += lanes) {
      hn::StoreU(hn::Add(hn::LoadU(floats, sums + i), hn::LoadU(floats, row + i)), floats, sums + i);
    }
    for (; i < count; ++i) sums[i] += row[i];
  }
}

constexpr Tiles tiles{lanes, width, multiply, dots, copy, transpose, pack_panels, pack_slivers};

}  // namespace
}  // namespace m3d::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace m3d::cpu {

const Tiles& tiles_for(Instructions instructions) { return *M3D_CHOOSE(instructions, tiles); }

}  // namespace m3d::cpu
#endif
