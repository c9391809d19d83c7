// The output layer with its loss. It holds the logits of one chunk of rows, and turns them into their
// gradients in place.
#include "exponentials.hpp"
#include "linear.hpp"
#include "softmax.cuh"

namespace m3d::cublas {
namespace {

constexpr int most_threads = 1024;

/// A block for each row, which it reads twice. The second pass starts at the end, which is still in the
/// cache.
template <class T>
__global__ void __launch_bounds__(most_threads)
    loss_kernel(T* all_logits, int64_t stride, int64_t vocab, PerRow per_row, Live live) {
  T* logits = all_logits + blockIdx.x * stride;
  const int64_t row = live.first + blockIdx.x;
  const int64_t target = blockIdx.x < live.count() ? per_row.targets[row] : -1;
  const int64_t step = blockDim.x * 8;
  int64_t at = threadIdx.x * 8;
  if (target < 0 || target >= vocab) {
    if (threadIdx.x == 0) per_row.losses[row] = 0;
    for (; per_row.dlosses != nullptr && at < vocab; at += step)
      cuda::store(logits + at, 8, cuda::Pack<T, 8>{});
    return;
  }

  // The stride is a multiple of 8, so a whole pack can always be moved.
  const auto read = [&](int64_t first) {
    cuda::Floats<8> values = cuda::load<8>(logits + first, 8).floats();
    if (first + 8 > vocab) {
      M3D_UNROLL
      for (int i = 0; i < 8; ++i) values[i] = first + i < vocab ? values[i] : -INFINITY;
    }
    return values;
  };
  const auto chosen = static_cast<float>(logits[target]);
  Exponentials own;
  for (; at < vocab; at += step) own.add(read(at));
  const float largest = cuda::block_reduce(own.largest, cuda::Larger());
  const float sum = cuda::block_reduce(own.sum_below(largest));
  if (threadIdx.x == 0) per_row.losses[row] = largest - chosen + logf(sum);
  if (per_row.dlosses == nullptr) return;

  const float dloss = per_row.dlosses[row];
  const float inverse = 1 / sum;
  for (at -= step; at >= 0; at -= step) {
    cuda::Floats<8> values = read(at);
    const int hit = at / 8 == target / 8 ? static_cast<int>(target % 8) : -1;
    M3D_UNROLL
    for (int i = 0; i < 8; ++i)
      values[i] = (__expf(values[i] - largest) * inverse - (i == hit ? 1.F : 0.F)) * dloss;
    cuda::store(logits + at, 8, values);
  }
}

/// The inputs that both ops have, from the input `first` on.
struct Head {
  Head(const Call& call, uint32_t first)
      : x(matrix_of(call.input(first))),
        w(matrix_of(call.input(first + 1))),
        bias(optional_matrix_of(call.input(first + 2))),
        targets(call.input(first + 3).data<int32_t>()),
        rows(cuda::rows(call.input(first))),
        all_logits{x.dtype, x.rows, w.rows, w.rows} {}

  /// Computes the losses of the rows from `first` on. With `dlosses`, `logits` is left as their gradients.
  void score(const Work& work, int64_t first, const Matrix& logits, const float* dlosses,
             float* losses) const {
    project(work, x.some_rows(first, logits.rows), w, bias, logits);
    if (work.launch() == nullptr) return;
    const int64_t threads = round_up(cuda::divide_up(w.rows, 32), cuda::warp_size);
    const cuda::Grid grid{static_cast<unsigned>(logits.rows),
                          static_cast<unsigned>(std::min<int64_t>(threads, most_threads))};
    cuda::with_type(x.dtype, [&]<class T>(T) {
      cuda::launch(loss_kernel<T>, grid, *work.launch(), logits.data<T>(), logits.stride, w.rows,
                   PerRow{targets, dlosses, losses}, Live{rows, first});
    });
  }

  Matrix x, w;
  std::optional<Matrix> bias;
  const int32_t* targets;
  cuda::Extent rows;
  Layout all_logits;
};

struct LinearCrossEntropy {
  static constexpr KernelInfo info{M3D_OP_LINEAR_CROSS_ENTROPY, 4, {}, M3D_KERNEL_COUNTED};

  static void run(const Call& call, const Work& outer) {
    const Head head(call, 0);
    for_each_chunk(outer, head.all_logits, [&](const Work& work, int64_t first, const Matrix& logits) {
      head.score(work, first, logits, nullptr, call.output(0).data<float>());
    });
  }
};

struct LinearCrossEntropyGrad {
  static constexpr KernelInfo info{M3D_OP_LINEAR_CROSS_ENTROPY_GRAD, 7, {}, M3D_KERNEL_COUNTED};

  static void run(const Call& call, const Work& outer) {
    const Head head(call, 1);
    const Matrix dx = matrix_of(call.output(0));
    const bool counted = call.input(1).raw()->counted != 0;
    const bool in_product = !counted && !head.bias && can_take_exponentials(outer.provider(), head.x);
    for_each_chunk(outer, head.all_logits, [&](const Work& work, int64_t first, const Matrix& dlogits) {
      if (in_product) {
        const auto from_first = [&]<class T>(T* all) { return work.launch() != nullptr ? all + first : all; };
        return differentiate_by_exponentials(
            work, head.x.some_rows(first, dlogits.rows), head.w,
            {from_first(head.targets), from_first(call.input(0).data<float>()),
             from_first(call.output(1).data<float>())},
            dlogits, dx.some_rows(first, dlogits.rows), optional_matrix_of(call.input(5)));
      }
      const Live live{head.rows, first};
      head.score(work, first, dlogits, call.input(0).data<float>(), call.output(1).data<float>());
      project_back(work, dlogits, head.w, std::nullopt, dx.some_rows(first, dlogits.rows));
      if (call.input(5)) {
        add_weight_gradient(work, dlogits, head.x.some_rows(first, dlogits.rows), matrix_of(call.input(5)),
                            counted ? std::optional(live) : std::nullopt);
      }
      if (call.input(6)) add_rows(work, dlogits, matrix_of(call.input(6)), live);
    });
  }
};

}  // namespace

void add_cross_entropy_kernels(Provider& provider) {
  add_ops<LinearCrossEntropy, LinearCrossEntropyGrad>(provider);
}

}  // namespace m3d::cublas
