// The start of a model in one kernel: look-ups, their sum, dropout and a norm. A block takes a row.
#pragma once

#include <m3d/fused_embedding.h>

#include "embedding.cuh"
#include "norm.cuh"

namespace m3d::cuda {

/// A term of the sum: the rows of `values` that `lookup` names, or without ids, all of them in order.
template <class T>
struct EmbeddingTerm {
  /// Null for an id outside the table.
  M3D_DEVICE_INLINE const T* row(int64_t index) const {
    const int64_t entry = lookup.ids != nullptr ? lookup.entry(index) : index;
    return entry >= 0 ? values + entry * lookup.n : nullptr;
  }

  const T* values;
  Lookup lookup;
};

/// Asking for only one of the widest blocks at a time keeps ptxas from spilling to make room for two.
template <class T>
__global__ void __launch_bounds__(norm_threads, 1)
    embedding_add_norm_kernel(EmbeddingTerm<T> first, EmbeddingTerm<T> second, RowDropout dropout, T* total,
                              RowNorm<T> norm) {
  const int64_t row = blockIdx.x;
  if (row >= first.lookup.rows.get()) return;
  const int n = norm.n;
  const T* first_row = first.row(row);
  const T* second_row = second.row(row);
  Pack<T, 8> kept[norm_packs] = {};
  M3D_UNROLL
  for (int pack = 0; pack < norm_packs; ++pack) {
    const int at = norm_column(pack);
    if (at >= n) continue;
    const Pack<T, 8> a = first_row != nullptr ? load<8>(first_row + at, n - at) : Pack<T, 8>{};
    const Pack<T, 8> b = second_row != nullptr ? load<8>(second_row + at, n - at) : Pack<T, 8>{};
    Floats<8> sum = a.floats();
    add_pack(sum, b.floats());
    keep_and_store(kept[pack], dropout.apply<T>(sum, nullptr, row, at, n), total + row * n + at, n - at);
  }
  if (norm.gain != nullptr) norm.apply(kept, row);
}

struct EmbeddingAddNorm {
  static constexpr KernelInfo info = counted(M3D_OP_EMBEDDING_ADD_NORM, 7, AddNorm::info.attributes);

  static void supports(const Call& call) { Norm::require_fit(call.output(0)); }

  void launch(const Call& call, const Launch& where) const {
    const Tensor total = call.output(0);
    with_type(total.dtype(), [&]<class T>(T) {
      const auto term = [&](Tensor values, Tensor ids) {
        return EmbeddingTerm<T>{values.data<T>(), Lookup(values, ids.data<int32_t>(), rows(total), 0)};
      };
      cuda::launch(embedding_add_norm_kernel<T>, Norm::grid(total), where, term(call.input(0), call.input(1)),
                   term(call.input(2), call.input(3)), RowDropout(call, call.input(4), total),
                   total.data<T>(),
                   RowNorm<T>(call, total, call.input(5), call.input(6), call.output(1), call.output(2)));
    });
  }
};

}  // namespace m3d::cuda
