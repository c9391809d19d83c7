// Layer norm and RMS norm. A row is read from memory once, and stays in the L1 cache for its passes.
#include <m3d/fused_ops.h>

#include <cmath>

#include "row_dropout.hpp"

namespace m3d::cpu {
namespace {

class Norm : public Kernel {
 public:
  static constexpr KernelInfo info{
      .op = M3D_OP_NORM, .inputs = 3, .attributes = {"eps", "center"}, .flags = M3D_KERNEL_COUNTED};

  Norm(const Call& call, const Provider& provider)
      : Kernel(call, provider),
        n_(call.input(0).width()),
        eps_(static_cast<float>(call.attributes().number("eps"))),
        center_(call.attributes().boolean("center")) {}

  void launch(const Call& call, const Launch& /*launch*/) const {
    const float* x = call.input(0).data<float>();
    const float* gain = call.input(1).data<float>();
    const float* bias = call.input(2).data<float>();
    float* y = call.output(0).data<float>();
    float* statistics = call.output(1).data<float>();
    float* total = call.output(2).data<float>();  // Of `add_norm`.
    const RowDropout dropout(machine_, call, call.input(3));
    machine_.for_ranges(call.input(0).rows(), task_rows(n_), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        if (total != nullptr) dropout.apply(row, x, call.input(4).data<float>(), total);
        normalize((total != nullptr ? total : x) + row * n_, gain, bias, y + row * n_, statistics + row * 2);
      }
    });
  }

 private:
  void normalize(const float* x, const float* gain, const float* bias, float* y, float* statistics) const {
    const int64_t n = n_;
    const auto count = static_cast<float>(n);
    const float mean = center_ ? sum_of<float>(n, [=](int64_t i) { return x[i]; }) / count : 0;
    const auto squares = sum_of<float>(n, [=](int64_t i) { return (x[i] - mean) * (x[i] - mean); });
    const float scale = 1 / std::sqrt(squares / count + eps_);
    if (bias != nullptr) {
      M3D_INDEPENDENT
      for (int64_t i = 0; i < n; ++i) y[i] = (x[i] - mean) * scale * gain[i] + bias[i];
    } else {
      M3D_INDEPENDENT
      for (int64_t i = 0; i < n; ++i) y[i] = (x[i] - mean) * scale * gain[i];
    }
    statistics[0] = mean;
    statistics[1] = scale;
  }

  int64_t n_;
  float eps_;
  bool center_;
};

struct AddNorm : Norm {
  static constexpr KernelInfo info{.op = M3D_OP_ADD_NORM,
                                   .inputs = 5,
                                   .attributes = {"eps", "center", "probability", "key", "first_row"},
                                   .flags = M3D_KERNEL_COUNTED};
  using Norm::Norm;
};

/// Each block of rows has partial sums of dgain and dbias, which are then added in order.
class NormGrad : public Kernel {
 public:
  static constexpr KernelInfo info{
      .op = M3D_OP_NORM_GRAD, .inputs = 7, .attributes = {"center"}, .flags = M3D_KERNEL_COUNTED};

  NormGrad(const Call& call, const Provider& provider)
      : Kernel(call, provider),
        n_(call.input(0).width()),
        padded_(round_up(n_, line)),
        blocks_(std::min(max_blocks, divide_up(call.input(0).rows(), least_block_rows))),
        center_(call.attributes().boolean("center")) {}

  std::size_t workspace() const { return blocks_ * 2 * padded_ * sizeof(float); }

  void launch(const Call& call, const Launch& launch) const {
    const int64_t rows = call.input(0).rows();
    const int64_t block_rows = std::max(least_block_rows, divide_up(rows, max_blocks));
    const Target partials{launch.workspace<float>(), 2 * padded_};  // [blocks, (dgain, dbias)]
    float* dropped = call.output(1).data<float>();                  // Of `norm_grad_dropout`.
    const RowDropout dropout(machine_, call, call.input(7));
    machine_.for_ranges(rows, block_rows, [&](int64_t begin, int64_t end) {
      float* partial = partials[begin / block_rows];
      std::fill_n(partial, partials.stride, 0.0F);
      for (int64_t row = begin; row < end; ++row) {
        differentiate(call, row, partial, partial + padded_);
        if (dropped != nullptr) dropout.apply(row, call.output(0).data<float>(), nullptr, dropped);
      }
    });
    const int64_t blocks = divide_up(rows, block_rows);
    machine_.for_ranges(n_, round_up(task_rows(blocks), line), [&](int64_t begin, int64_t end) {
      for (uint32_t which = 0; which < 2; ++which) {
        float* total = call.input(5 + which).data<float>();
        for (int64_t block = 0; total != nullptr && block < blocks; ++block) {
          const float* partial = partials[block] + which * padded_;
          M3D_INDEPENDENT
          for (int64_t i = begin; i < end; ++i) total[i] += partial[i];
        }
      }
    });
  }

 private:
  static constexpr int64_t least_block_rows = 32;
  static constexpr int64_t max_blocks = 256;

  /// With z = (x - mean) * scale and dz = dy * gain: dx = scale * (dz - mean(dz) - z * mean(dz * z)).
  void differentiate(const Call& call, int64_t row, float* dgain, float* dbias) const {
    const int64_t n = n_;
    const float* dy = call.input(0).data<float>() + row * n;
    const float* x = call.input(1).data<float>() + row * n;
    const float* gain = call.input(2).data<float>();
    const float mean = call.input(3).data<float>()[row * 2];
    const float scale = call.input(3).data<float>()[row * 2 + 1];
    float* dx = call.output(0).data<float>() + row * n;
    const auto z = [=](int64_t i) { return (x[i] - mean) * scale; };
    const auto dz = [=](int64_t i) { return dy[i] * gain[i]; };

    M3D_INDEPENDENT
    for (int64_t i = 0; i < n; ++i) {
      dgain[i] += dy[i] * z(i);
      dbias[i] += dy[i];
    }
    const auto count = static_cast<float>(n);
    const float mean_dz = center_ ? sum_of<float>(n, dz) / count : 0;
    const float mean_dz_z = sum_of<float>(n, [=](int64_t i) { return dz(i) * z(i); }) / count;
    const auto gradient = [=](int64_t i) { return scale * (dz(i) - mean_dz - z(i) * mean_dz_z); };
    if (call.input(4)) {
      const float* sum = call.input(4).data<float>() + row * n;
      M3D_INDEPENDENT
      for (int64_t i = 0; i < n; ++i) dx[i] = gradient(i) + sum[i];
    } else {
      M3D_INDEPENDENT
      for (int64_t i = 0; i < n; ++i) dx[i] = gradient(i);
    }
  }

  int64_t n_, padded_, blocks_;
  bool center_;
};

struct NormGradDropout : NormGrad {
  static constexpr KernelInfo info{.op = M3D_OP_NORM_GRAD_DROPOUT,
                                   .inputs = 8,
                                   .attributes = {"center", "probability", "key", "first_row"},
                                   .flags = M3D_KERNEL_COUNTED};
  using NormGrad::NormGrad;
};

}  // namespace

void add_norm_kernels(Provider& provider) { provider.add_each<Norm, AddNorm, NormGrad, NormGradDropout>(); }

}  // namespace m3d::cpu
