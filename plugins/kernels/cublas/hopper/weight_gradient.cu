// A pair of blocks takes 256 x 256 of one slice's term, and each loads half of the right factor for both. In
// a block, one warp loads, two add up the left factor as it passes, and two warpgroups multiply 64 rows each.
#include "instructions.cuh"
#include "weight_gradient.hpp"

namespace m3d::cublas::hopper {
namespace {

constexpr int tile = WeightGradient::tile;
constexpr int stages = 4;
constexpr int panel_bytes =
    WeightGradient::step * 64 * 2;  ///< A stage has two of the left factor, and then four.
constexpr int stage_bytes = 6 * panel_bytes;
constexpr int shared_bytes = stages * stage_bytes + 2 * stages * 8;

using Stages = Pipeline<stages, stage_bytes, stages * stage_bytes>;

struct Parameters {
  CUtensorMap left, right;
  Matrix terms, sums;  ///< The address of `sums` is 0 if they are not wanted.
  int rows, columns, down, across, steps, slices;
};

struct Task {
  int row, across, slice, first_step, end_step;
};

/// The tasks of one slice run at once, so they share its rows in the cache.
template <class Body>
M3D_DEVICE_INLINE void for_each_task(const Parameters& on, const Body& body) {
  const int tiles = on.down * on.across;
  for (int task = blockIdx.x / 2; task < tiles * on.slices; task += gridDim.x / 2) {
    const int slice = task / tiles;
    body(Task{task % tiles / on.across * tile + static_cast<int>(blockIdx.x % 2) * (tile / 2),
              task % on.across, slice, on.steps * slice / on.slices, on.steps * (slice + 1) / on.slices});
  }
}

M3D_DEVICE_INLINE void load_factors(const Parameters& on, Stages pipeline) {
  uint32_t count = 0;
  for_each_task(on, [&](const Task& task) {
    for (int step = task.first_step; step < task.end_step; ++step, ++count) {
      const Barrier full = pipeline.fill(count);
      M3D_UNROLL
      for (int i = 0; i < 2; ++i) {
        const int panel = blockIdx.x % 2 * 2 + i;
        load_box(pipeline.stage(count) + i * panel_bytes, on.left, step * WeightGradient::step,
                 task.row + i * 64, full);
        load_box_for_pair(pipeline.stage(count) + (2 + panel) * panel_bytes, on.right,
                          step * WeightGradient::step, task.across * tile + panel * 64, full);
      }
    }
  });
}

/// The tasks that share the left factor take its steps in turn. A lane has 8 columns of every fourth row of a
/// panel.
M3D_DEVICE_INLINE void sum_left(const Parameters& on, Stages pipeline, int panel, int lane) {
  uint32_t count = 0;
  for_each_task(on, [&](const Task& task) {
    cuda::Floats<8> sums{};
    for (int step = task.first_step; step < task.end_step; ++step, ++count) {
      pipeline.wait_until_full(count);
      if (on.sums.address != 0 && step % on.across == task.across) {
        M3D_UNROLL
        for (int i = 0; i < WeightGradient::step / 4; ++i) {
          const int row = 4 * i + lane / 8;
          const cuda::Pack<cuda::Bf16, 8> terms{*shared_pointer<uint4>(
              pipeline.stage(count) + panel * panel_bytes + row * 128 + (lane ^ row) % 8 * 16)};
          M3D_UNROLL
          for (int c = 0; c < 8; ++c) sums[c] += static_cast<float>(terms.get(c));
        }
      }
      pin(reinterpret_cast<float(&)[8]>(sums));
      __syncwarp();
      if (lane == 0) pipeline.empty(count).arrive();
    }
    M3D_UNROLL
    for (int c = 0; c < 8; ++c) {
      sums[c] += __shfl_xor_sync(cuda::whole_warp, sums[c], 8);
      sums[c] += __shfl_xor_sync(cuda::whole_warp, sums[c], 16);
    }
    const int column = task.row + panel * 64 + lane * 8;
    float* own =
        reinterpret_cast<float*>(on.sums.address) + (task.slice * on.across + task.across) * on.sums.stride;
    if (on.sums.address != 0 && lane < 8 && column < on.rows) cuda::store(own + column, 8, sums);
  });
}

M3D_DEVICE_INLINE void compute_terms(const Parameters& on, Stages pipeline, int warp, int lane) {
  uint32_t count = 0;
  for_each_task(on, [&](const Task& task) {
    float sums[tile / 2];
    for (int step = task.first_step; step < task.end_step; ++step, ++count) {
      pipeline.wait_until_full(count);
      const Factor left(pipeline.stage(count) + warp / 4 * panel_bytes);
      const Factor right(pipeline.stage(count) + 2 * panel_bytes, panel_bytes);
      start_products();
      M3D_UNROLL
      for (int k = 0; k < WeightGradient::step / 16; ++k)
        multiply<1, 1>(sums, left + k * 2048, right + k * 2048, k > 0 || step > task.first_step);
      commit_products();
      wait_for_products<1>();
      if (step > task.first_step) pipeline.release_for_pair(count - 1, lane);
    }
    wait_for_products<0>();
    pin(sums);
    pipeline.release_for_pair(count - 1, lane);

    const int row = task.row + warp * 16 + lane / 4;
    const int column = task.across * tile + lane % 4 * 2;
    float* corner =
        reinterpret_cast<float*>(on.terms.address) + task.slice * on.terms.stride + row * on.columns + column;
    M3D_UNROLL
    for (int i = 0; i < tile / 4; ++i) {
      if (row + i % 2 * 8 < on.rows && column + i / 2 * 8 < on.columns)
        *reinterpret_cast<float2*>(corner + i % 2 * 8 * on.columns + i / 2 * 8) = {sums[2 * i],
                                                                                   sums[2 * i + 1]};
    }
  });
}

__global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(3 * warpgroup_size, 1)
    slices_kernel(const __grid_constant__ Parameters on) {
  const Stages pipeline{aligned_shared()};
  pipeline.init(2 * 8 + 2);  // The warps that multiply in both blocks, and those that add in this one.
  publish_barriers();
  sync_cluster();
  const int warp = warp_index();
  const int lane = threadIdx.x % cuda::warp_size;
  if (warp >= 4) {
    compute_terms(on, pipeline, warp - 4, lane);
  } else if (warp >= 2) {
    sum_left(on, pipeline, warp - 2, lane);
  } else if (threadIdx.x == 0) {
    load_factors(on, pipeline);
  }
  __syncwarp();
  sync_cluster();  // The other block may still arrive at this one's barriers.
}

}  // namespace

void multiply_in_slices(const Product& product, const Matrix& terms, const std::optional<Matrix>& sums,
                        cudaStream_t stream) {
  const WeightGradient slicing(product);
  const Parameters on{tensor_map(product.left, WeightGradient::step, 64),
                      tensor_map(product.right, WeightGradient::step, 64),
                      terms,
                      sums.value_or(Matrix{}),
                      static_cast<int>(product.result.rows),
                      static_cast<int>(product.result.columns),
                      static_cast<int>(slicing.down),
                      static_cast<int>(slicing.across),
                      static_cast<int>(slicing.steps),
                      static_cast<int>(slicing.slices)};
  const int pairs = std::min(multiprocessors() / 2, on.down * on.across * on.slices);
  launch_large(slices_kernel, 2 * pairs, 3 * warpgroup_size, shared_bytes, stream, on);
}

}  // namespace m3d::cublas::hopper
