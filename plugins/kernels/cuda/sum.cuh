// Sums in fp64, for losses and the gradient's norm, and the factor that clips it.
#pragma once

#include <limits>

#include "shared.cuh"

namespace m3d::cuda {

inline constexpr int sum_threads = 256;
/// The blocks of one launch, each with a place in the workspace.
inline constexpr unsigned most_sum_blocks = 4096;

struct Terms {
  const void* data;
  Extent elements;
};
using TermRuns = BlockRuns<Terms, 100>;

/// A lone block adds its sum to `out`. Several each store theirs.
template <class T>
__global__ void sum_kernel(const __grid_constant__ TermRuns runs, bool squared, double* out) {
  const TermRuns::Run run = runs.own();
  const T* x = static_cast<const T*>(run.item.data);
  double sum = 0;
  run.for_each_pack<8>(run.item.elements.get(), [&](int64_t at, int64_t left) {
    const Pack<T, 8> pack = load<8>(x + at, left);
    M3D_UNROLL
    for (int i = 0; i < 8; ++i) {
      const double value = static_cast<Wide<T>>(pack.get(i));
      sum += value * (squared ? value : 1);
    }
  });
  sum = block_reduce(sum);
  if (threadIdx.x == 0) out[blockIdx.x] = gridDim.x == 1 ? *out + sum : sum;
}

struct Sum : OnAnyFloats {
  static constexpr KernelInfo info = counted(M3D_OP_SUM, 2, {"squared"});

  std::size_t workspace() const { return most_sum_blocks * sizeof(double); }
  void launch(const Call& call, const Launch& where) const { launch_series(Series(call), where); }

  void launch_series(Series calls, const Launch& where) const {
    for (std::size_t next = 0; next < calls.size();) {
      const Call first = calls[next];
      TermRuns runs;
      for (; next < calls.size() && !runs.full() && adds_alike(first, calls[next]); ++next) {
        const Tensor x = calls[next].input(0);
        const unsigned blocks = blocks_for(elements(x).bound, sum_threads * 64, most_sum_blocks / 4);
        if (runs.blocks() + blocks > most_sum_blocks) break;
        runs.add({x.data<void>(), elements(x)}, blocks);
      }
      add(first, runs, where);
    }
  }

 private:
  static bool adds_alike(const Call& one, const Call& other) {
    return one.input(0).dtype() == other.input(0).dtype() &&
           one.input(1).data<void>() == other.input(1).data<void>() &&
           one.attributes().boolean("squared") == other.attributes().boolean("squared");
  }

  static void add(const Call& like, const TermRuns& runs, const Launch& where) {
    double* total = like.input(1).data<double>();
    double* partials = where.workspace<double>();
    with_any_type(like.input(0).dtype(), [&]<class T>(T) {
      cuda::launch(sum_kernel<T>, {runs.blocks(), sum_threads}, where, runs,
                   like.attributes().boolean("squared"), runs.blocks() == 1 ? total : partials);
    });
    if (runs.blocks() <= 1) return;
    TermRuns rest;
    rest.add({partials, Extent{runs.blocks()}}, 1);
    cuda::launch(sum_kernel<double>, {1, sum_threads}, where, rest, false, total);
  }
};

static __global__ void clip_scale_kernel(const double* squares, const double* given_unscale, double max_norm,
                                         double* scale) {
  const double unscale = given_unscale != nullptr ? *given_unscale : 1;
  const double norm = std::sqrt(*squares) * unscale;
  const double clip = max_norm == 0 ? 1 : std::fmin(1.0, max_norm / (norm + 1e-6));
  *scale = std::isfinite(norm) ? unscale * clip : std::numeric_limits<double>::quiet_NaN();
}

struct ClipScale {
  static constexpr KernelInfo info{.op = M3D_OP_CLIP_SCALE, .inputs = 2, .attributes = {"max_norm"}};

  void launch(const Call& call, const Launch& where) const {
    cuda::launch(clip_scale_kernel, {1, 1}, where, call.input(0).data<double>(), call.input(1).data<double>(),
                 call.attributes().number("max_norm"), call.output(0).data<double>());
  }
};

}  // namespace m3d::cuda
