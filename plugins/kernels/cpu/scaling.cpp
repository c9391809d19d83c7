// Ops that multiply each element by a factor: dropout, and the heads' gains.
#include <m3d/fused_ops.h>

#include "row_dropout.hpp"

namespace m3d::cpu {
namespace {

struct Dropout : Kernel {
  static constexpr KernelInfo info{.op = M3D_OP_DROPOUT,
                                   .inputs = 2,
                                   .attributes = {"probability", "key", "first_row"},
                                   .flags = M3D_KERNEL_COUNTED};
  using Kernel::Kernel;

  void launch(const Call& call, const Launch& /*launch*/) const {
    const RowDropout dropout(machine_, call, call.input(1));
    const Tensor x = call.input(0);
    machine_.for_ranges(x.rows(), task_rows(x.width()), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        dropout.apply(row, x.data<float>(), call.input(2).data<float>(), call.output(0).data<float>());
    });
  }
};

struct DropoutAdd : Dropout {
  static constexpr KernelInfo info{.op = M3D_OP_DROPOUT_ADD,
                                   .inputs = 3,
                                   .attributes = Dropout::info.attributes,
                                   .flags = M3D_KERNEL_COUNTED};
  using Dropout::Dropout;
};

/// Scales one row, whose heads have `size` channels. y may be x.
void scale_row(int64_t heads, int64_t size, const float* x, const float* gain, float* y) {
  for (int64_t head = 0; head < heads; ++head) {
    const float factor = gain[head];
    M3D_INDEPENDENT
    for (int64_t i = head * size; i < (head + 1) * size; ++i) y[i] = x[i] * factor;
  }
}

struct ScaleHeads : Kernel {
  static constexpr KernelInfo info{.op = M3D_OP_SCALE_HEADS, .inputs = 2, .flags = M3D_KERNEL_COUNTED};
  using Kernel::Kernel;

  void launch(const Call& call, const Launch& /*launch*/) const {
    const int64_t n = call.input(0).width();
    const int64_t heads = call.input(1).width();
    const Source x{call.input(0).data<float>(), n};
    const float* gain = call.input(1).data<float>();
    const Target y{call.output(0).data<float>(), n};
    machine_.for_ranges(call.input(0).rows(), task_rows(n), [=](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) scale_row(heads, n / heads, x[row], gain, y[row]);
    });
  }
};

/// Each block of rows has a partial sum of dgain, and those are then added in order.
class ScaleHeadsGrad : public Kernel {
 public:
  static constexpr KernelInfo info{.op = M3D_OP_SCALE_HEADS_GRAD, .inputs = 4, .flags = M3D_KERNEL_COUNTED};

  ScaleHeadsGrad(const Call& call, const Provider& provider)
      : Kernel(call, provider),
        n_(call.input(0).width()),
        heads_(call.input(2).width()),
        blocks_(divide_up(call.input(0).rows(), task_rows(n_))) {}

  std::size_t workspace() const { return blocks_ * round_up(heads_, line) * sizeof(float); }

  void launch(const Call& call, const Launch& launch) const {
    const int64_t rows = call.input(0).rows();
    const int64_t size = n_ / heads_;
    const Source dy{call.input(0).data<float>(), n_};
    const Source x{call.input(1).data<float>(), n_};
    float* dgain = call.input(3).data<float>();
    const Target dx{call.output(0).data<float>(), n_};
    const Target partials{launch.workspace<float>(), round_up(heads_, line)};
    machine_.for_ranges(rows, task_rows(n_), [&](int64_t begin, int64_t end) {
      float* partial = partials[begin / task_rows(n_)];
      std::fill_n(partial, heads_, 0.0F);
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t head = 0; dgain != nullptr && head < heads_; ++head) {
          const float* a = dy[row] + head * size;
          const float* b = x[row] + head * size;
          partial[head] += sum_of<float>(size, [=](int64_t i) { return a[i] * b[i]; });
        }
        scale_row(heads_, size, dy[row], call.input(2).data<float>(), dx[row]);
      }
    });
    for (int64_t head = 0; dgain != nullptr && head < heads_; ++head) {
      dgain[head] +=
          sum_of<float>(divide_up(rows, task_rows(n_)), [=](int64_t block) { return partials[block][head]; });
    }
  }

 private:
  int64_t n_, heads_, blocks_;
};

}  // namespace

void add_scaling_kernels(Provider& provider) {
  provider.add_each<Dropout, DropoutAdd, ScaleHeads, ScaleHeadsGrad>();
}

}  // namespace m3d::cpu
