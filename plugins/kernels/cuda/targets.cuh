// Lists of rows. They are short, so one block makes each.
#pragma once

#include "shared.cuh"

namespace m3d::cuda {

inline constexpr int64_t listing_threads = 1024;

static __global__ void count_targets_kernel(const int32_t* targets, Extent elements, int64_t bound,
                                            int64_t* count) {
  int found = 0;
  for_each_pack<1>(elements.get(), [&](int64_t at, int64_t /*left*/) { found += targets[at] >= 0 ? 1 : 0; });
  found = block_reduce(found);
  if (threadIdx.x == 0) *count = found < bound ? found : bound;
}

struct CountTargets {
  static constexpr KernelInfo info = counted(M3D_OP_COUNT_TARGETS, 1, {"bound"});

  void launch(const Call& call, const Launch& where) const {
    const Extent all = elements(call.input(0));
    cuda::launch(count_targets_kernel, {1, warps_for(all.bound / 4, listing_threads)}, where,
                 call.input(0).data<int32_t>(), all, call.attributes().integer("bound"),
                 call.output(0).data<int64_t>());
  }
};

static __global__ void list_targets_kernel(const int32_t* targets, Extent elements, int64_t bound,
                                           int32_t* rows, int32_t* values) {
  __shared__ int found_by_warp[warp_size];
  const unsigned warp = threadIdx.x / warp_size;
  const unsigned lane = threadIdx.x % warp_size;
  const int64_t count = elements.get();
  int64_t listed = 0;
  for (int64_t first = 0; first < count; first += blockDim.x) {
    const int64_t row = first + threadIdx.x;
    const int32_t target = row < count ? targets[row] : -1;
    const unsigned found = __ballot_sync(whole_warp, target >= 0);
    if (lane == 0) found_by_warp[warp] = __popc(found);
    __syncthreads();
    int64_t place = listed + __popc(found & ((1U << lane) - 1));
    for (unsigned other = 0; other < blockDim.x / warp_size; ++other) {
      place += other < warp ? found_by_warp[other] : 0;
      listed += found_by_warp[other];
    }
    if (target >= 0 && place < bound) {
      rows[place] = static_cast<int32_t>(row);
      values[place] = target;
    }
    __syncthreads();
  }
}

struct ListTargets {
  static constexpr KernelInfo info = counted(M3D_OP_LIST_TARGETS, 2, {"bound"});

  void launch(const Call& call, const Launch& where) const {
    const Extent all = elements(call.input(0));
    cuda::launch(list_targets_kernel, {1, warps_for(all.bound / 2, listing_threads)}, where,
                 call.input(0).data<int32_t>(), all, call.attributes().integer("bound"),
                 call.output(0).data<int32_t>(), call.output(1).data<int32_t>());
  }
};

static __global__ void first_rows_kernel(int64_t samples, int64_t seq, int32_t* rows) {
  for_each_pack<1>(
      samples, [&](int64_t sample, int64_t /*left*/) { rows[sample] = static_cast<int32_t>(sample * seq); });
}

struct FirstRows {
  static constexpr KernelInfo info = counted(M3D_OP_FIRST_ROWS, 1);

  void launch(const Call& call, const Launch& where) const {
    const int64_t* shape = call.input(0).raw()->shape;
    cuda::launch(first_rows_kernel, pack_grid<1>(shape[0]), where, shape[0], shape[1],
                 call.output(0).data<int32_t>());
  }
};

static __global__ void sum_listed_kernel(const float* values, const int32_t* rows, Extent listed,
                                         int64_t batch, int64_t seq, float* sums) {
  const int64_t count = listed.get();
  for_each_row(batch, [&](int64_t sample, int lane) {
    float sum = 0;
    for (int64_t i = lane; i < count; i += warp_size) {
      if (rows[i] >= sample * seq && rows[i] < (sample + 1) * seq) sum += values[i];
    }
    sum = warp_reduce(sum);
    if (lane == 0) sums[sample] = sum;
  });
}

struct SumListed {
  static constexpr KernelInfo info = counted(M3D_OP_SUM_LISTED, 2, {"batch", "seq"});

  static void supports(const Call& call) { call.require(M3D_FP32); }

  void launch(const Call& call, const Launch& where) const {
    const int64_t batch = call.attributes().integer("batch");
    cuda::launch(sum_listed_kernel, row_grid(batch), where, call.input(0).data<float>(),
                 call.input(1).data<int32_t>(), elements(call.input(1)), batch,
                 call.attributes().integer("seq"), call.output(0).data<float>());
  }
};

static __global__ void sum_listed_grad_kernel(const float* dsums, const int32_t* rows, Extent listed,
                                              int64_t seq, float* dvalues) {
  for_each_pack<1>(listed.get(), [&](int64_t i, int64_t /*left*/) { dvalues[i] = dsums[rows[i] / seq]; });
}

struct SumListedGrad {
  static constexpr KernelInfo info = counted(M3D_OP_SUM_LISTED_GRAD, 2, {"seq"});

  static void supports(const Call& call) { call.require(M3D_FP32); }

  void launch(const Call& call, const Launch& where) const {
    const Extent listed = elements(call.input(1));
    cuda::launch(sum_listed_grad_kernel, pack_grid<1>(listed.bound), where, call.input(0).data<float>(),
                 call.input(1).data<int32_t>(), listed, call.attributes().integer("seq"),
                 call.output(0).data<float>());
  }
};

static __global__ void divide_samples_kernel(const double* weights, const int64_t* indices, int64_t count,
                                             int64_t parts, double* part_weights, int64_t* part_indices) {
  for_each_pack<1>(count, [&](int64_t i, int64_t /*left*/) {
    part_weights[i] = weights[i / parts] / static_cast<double>(parts);
    part_indices[i] = indices[i / parts] * parts + i % parts;
  });
}

struct DivideSamples {
  static constexpr KernelInfo info{.op = M3D_OP_DIVIDE_SAMPLES, .inputs = 2, .attributes = {"parts"}};

  void launch(const Call& call, const Launch& where) const {
    const int64_t count = call.output(0).raw()->shape[0];
    cuda::launch(divide_samples_kernel, pack_grid<1>(count), where, call.input(0).data<double>(),
                 call.input(1).data<int64_t>(), count, call.attributes().integer("parts"),
                 call.output(0).data<double>(), call.output(1).data<int64_t>());
  }
};

}  // namespace m3d::cuda
