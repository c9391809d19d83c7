// The linear layer and its gradients. Rows past a count are computed too: the host cannot read the count,
// and their garbage stays in their own rows. Only the sums over rows must leave them out.
#include "linear.hpp"

namespace m3d::cublas {
namespace {

/// Calls `body(first, count)` for each slice of the outputs.
template <class Body>
void for_each_output_slice(int64_t out, const Body& body) {
  const int64_t aligned = is_awkward(out) ? out / 64 * 64 : out;
  body(0, aligned);
  if (aligned < out) body(aligned, out - aligned);
}

struct Linear {
  static constexpr KernelInfo info{M3D_OP_LINEAR, 3, {"fp8"}, any_rows};

  static void supports(const Call& call, const Provider& provider) {
    require_fp8_fit(call, provider, {call.input(0).width(), call.output(0).width()});
  }
  static void run(const Call& call, const Work& outer) {
    const Matrix x = matrix_of(call.input(0));
    const Matrix w = matrix_of(call.input(1));
    const std::optional<Matrix> bias = optional_matrix_of(call.input(2));
    const Matrix y = matrix_of(call.output(0));
    if (!is_awkward(y.columns)) return project(outer, x, w, bias, y);
    for_each_chunk(outer, y, [&](const Work& work, int64_t first, const Matrix& chunk) {
      project(work, x.some_rows(first, chunk.rows), w, bias, chunk);
      copy_rows(work, chunk, y.some_rows(first, chunk.rows), {cuda::rows(call.input(0)), first});
    });
  }
};

struct LinearInputGrad {
  static constexpr KernelInfo info{M3D_OP_LINEAR_INPUT_GRAD, 3, {"fp8"}, any_rows};

  static void supports(const Call& call, const Provider& provider) {
    Linear::supports(call, provider);
    require_alike(call.input(2), call.output(0));
  }
  static void run(const Call& call, const Work& outer) {
    const Matrix dy = matrix_of(call.input(0));
    const Matrix w = matrix_of(call.input(1));
    const std::optional<Matrix> sum = optional_matrix_of(call.input(2));
    const Matrix dx = matrix_of(call.output(0));
    if (!is_awkward(dy.columns)) return project_back(outer, dy, w, sum, dx);
    for_each_chunk(outer, dy, [&](const Work& work, int64_t first, const Matrix& chunk) {
      copy_rows(work, dy.some_rows(first, chunk.rows), chunk, {cuda::rows(call.input(0)), first});
      project_back(work, chunk, w, sum ? std::optional(sum->some_rows(first, chunk.rows)) : std::nullopt,
                   dx.some_rows(first, chunk.rows));
    });
  }
};

struct LinearWeightGrad {
  static constexpr KernelInfo info{M3D_OP_LINEAR_WEIGHT_GRAD, 4, {"fp8"}, any_rows};

  static void supports(const Call& call, const Provider& provider) {
    require_fp8_fit(call, provider, {call.input(0).width(), call.input(1).width()});
  }
  static void run(const Call& call, const Work& outer) {
    const Matrix dy = matrix_of(call.input(0));
    const Matrix x = matrix_of(call.input(1));
    const cuda::Extent rows = cuda::rows(call.input(0));
    const bool counted = call.input(0).raw()->counted != 0;
    const bool plain = !counted && !is_awkward(dy.columns);
    if (Work work = outer; plain && call.input(2) && call.input(3)) {
      const Matrix sums = add_weight_gradient_and_sum(work, dy, x, matrix_of(call.input(2)));
      return add_rows(work, sums, matrix_of(call.input(3)), {{1, 1, nullptr}});
    }
    if (call.input(3)) add_rows(outer, dy, matrix_of(call.input(3)), {rows});
    if (!call.input(2)) return;
    const Matrix dw = matrix_of(call.input(2));
    if (plain) return add_weight_gradient(outer, dy, x, dw, std::nullopt);
    for_each_chunk(outer, dy, [&](const Work& work, int64_t first, const Matrix& chunk) {
      copy_rows(work, dy.some_rows(first, chunk.rows), chunk, {rows, first});
      add_weight_gradient(work, chunk, x.some_rows(first, chunk.rows), dw,
                          counted ? std::optional(Live{rows, first}) : std::nullopt);
    });
  }
};

}  // namespace

void project(const Work& work, const Matrix& x, const Matrix& w, const std::optional<Matrix>& bias,
             const Matrix& y) {
  for_each_output_slice(w.rows, [&](int64_t first, int64_t count) {
    multiply_as_asked(work,
                      {.result = y.some_columns(first, count),
                       .left = x,
                       .right = w.some_rows(first, count).transpose(),
                       .bias = bias ? std::optional(bias->some_columns(first, count)) : std::nullopt},
                      e4m3);
  });
}

void project_back(Work work, const Matrix& dy, const Matrix& w, const std::optional<Matrix>& sum,
                  const Matrix& dx, const std::optional<Matrix>& factors) {
  if (!is_awkward(w.rows) && !factors) return multiply_as_asked(work, {dx, dy, w, sum}, e5m2);
  // The slices are summed in fp32, so that the result is still rounded once.
  const Matrix total = work.scratch(M3D_FP32, dx.rows, dx.columns);
  for_each_output_slice(w.rows, [&](int64_t first, int64_t count) {
    work.multiply({total, dy.some_columns(first, count), w.some_rows(first, count),
                   first > 0 ? std::optional(total) : std::nullopt});
  });
  round_rows(work, total, factors, sum, dx);
}

void add_weight_gradient(Work work, const Matrix& dy, Matrix x, const Matrix& dw,
                         const std::optional<Live>& live) {
  if (live) {
    // The zeros in dy would not be enough, as the garbage may be NaN.
    const Matrix cleaned = work.scratch(x.dtype, x.rows, x.columns);
    copy_rows(work, x, cleaned, *live);
    x = cleaned;
  }
  for_each_output_slice(dw.rows, [&](int64_t first, int64_t count) {
    const Matrix slice = dw.some_rows(first, count);
    multiply_as_asked(work, {slice, dy.some_columns(first, count).transpose(), x, slice}, e5m2);
  });
}

Matrix add_weight_gradient_and_sum(Work& work, const Matrix& dy, const Matrix& x, const Matrix& dw) {
  const Matrix sums = work.scratch(M3D_FP32, 1, dw.rows);  // The epilogue cannot add to earlier sums.
  if (work.fp8) {
    add_weight_gradient(work, dy, x, dw, std::nullopt);
    sum_rows(work, dy, sums);
  } else {
    work.multiply({.result = dw,
                   .left = dy.transpose(),
                   .right = x,
                   .sum = dw,
                   .epilogue = Epilogue::left_sums,
                   .extra = sums});
  }
  return sums;
}

void require_alike(Tensor sum, Tensor result) {
  if (sum && row_stride(sum) != row_stride(result))
    throw declined("two operands that must be alike differ in their strides");
}

void add_linear_kernels(Provider& provider) { add_ops<Linear, LinearInputGrad, LinearWeightGrad>(provider); }

}  // namespace m3d::cublas
