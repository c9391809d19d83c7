// Ops that multiply each element by a factor: dropout, and the heads' gains.
#pragma once

#include "row_dropout.cuh"

namespace m3d::cuda {

template <class T>
__global__ void dropout_kernel(const T* x, const T* sum, T* y, RowDropout dropout, Extent rows, int64_t n) {
  for_each_row(rows.get(), [&](int64_t row, int lane) {
    for (int64_t at = lane * 8; at < n; at += warp_size * 8)
      store(y + row * n + at, n - at,
            dropout.apply(load<8>(x + row * n + at, n - at).floats(), sum, row, at, n));
  });
}

struct Drop : OnFloats {
  static constexpr KernelInfo info = counted(M3D_OP_DROPOUT, 2, {"probability", "key", "first_row"});

  void launch(const Call& call, const Launch& where) const {
    const Tensor x = call.input(0);
    with_type(x.dtype(), [&]<class T>(T) {
      cuda::launch(dropout_kernel<T>, row_grid(rows(x).bound), where, x.data<T>(), call.input(2).data<T>(),
                   call.output(0).data<T>(), RowDropout(call, call.input(1)), rows(x), x.width());
    });
  }
};

struct DropoutAdd : Drop {
  static constexpr KernelInfo info = counted(M3D_OP_DROPOUT_ADD, 3, Drop::info.attributes);
};

/// y = x * gain, for the head blockIdx.y. Given `other`, each block also leaves its sum of x * other.
template <class T>
__global__ void scale_heads_kernel(const T* x, const T* gain, T* y, Extent rows, int64_t size, const T* other,
                                   float* partials) {
  const int64_t packs = divide_up(size, 8);
  const auto factor = static_cast<float>(gain[blockIdx.y]);
  float sum = 0;
  for_each_pack<1>(rows.get() * packs, [&](int64_t pack, int64_t /*left*/) {
    const int64_t row = pack / packs;
    const int64_t column = (pack - row * packs) * 8;
    const int64_t at = (row * gridDim.y + blockIdx.y) * size + column;
    const Pack<T, 8> others = other != nullptr ? load<8>(other + at, size - column) : Pack<T, 8>{};
    Floats<8> values = load<8>(x + at, size - column).floats();
    M3D_UNROLL
    for (int i = 0; i < 8; ++i) {
      sum += values[i] * static_cast<float>(others.get(i));
      values[i] *= factor;
    }
    store(y + at, size - column, values);
  });
  if (other == nullptr) return;
  sum = block_reduce(sum);
  if (threadIdx.x == 0) partials[blockIdx.x * gridDim.y + blockIdx.y] = sum;
}

/// The op and its gradient, which is the same product with a sum beside it.
template <bool Gradient>
class HeadGains {
 public:
  static constexpr KernelInfo info =
      counted(Gradient ? M3D_OP_SCALE_HEADS_GRAD : M3D_OP_SCALE_HEADS, Gradient ? 4 : 2);

  static void supports(const Call& call) {
    require_float(call.input(0));
    if (call.input(gain_port).width() > 65535) throw declined("it takes at most 65535 heads");
  }

  explicit HeadGains(const Call& call)
      : heads_(call.input(gain_port).width()),
        size_(call.input(0).width() / heads_),
        grid_(pack_grid<2>(rows(call.input(0)).bound * divide_up(size_, 8), 1024)) {
    grid_.blocks.y = static_cast<unsigned>(heads_);
  }
  std::size_t workspace() const { return Gradient ? grid_.blocks.x * heads_ * sizeof(float) : 0; }

  void launch(const Call& call, const Launch& where) const {
    const Tensor dgain = call.input(3);
    with_type(call.input(0).dtype(), [&]<class T>(T) {
      cuda::launch(scale_heads_kernel<T>, grid_, where, call.input(0).data<T>(),
                   call.input(gain_port).data<T>(), call.output(0).data<T>(), rows(call.input(0)), size_,
                   dgain ? call.input(1).data<T>() : nullptr, where.workspace<float>());
    });
    add_partials(where, where.workspace<float>(), grid_.blocks.x, heads_, dgain);
  }

 private:
  static constexpr uint32_t gain_port = Gradient ? 2 : 1;

  int64_t heads_, size_;
  Grid grid_;
};

using ScaleHeads = HeadGains<false>;
using ScaleHeadsGrad = HeadGains<true>;

}  // namespace m3d::cuda
