// Linear layers that read one input. Each op is one product if its operands lie so, which only a launch
// can tell, and otherwise one for each layer.
#include <m3d/joined_ops.h>

#include <span>

#include "linear.hpp"

namespace m3d::cublas {
namespace {

uint32_t parts_of(const Call& call) { return static_cast<uint32_t>(call.attributes().integer("parts")); }

/// One operand of each layer. It is empty if they are left out.
class Parts {
 public:
  Parts(const Call& call, Tensor (Call::*port)(uint32_t) const, uint32_t first)
      : count_((call.*port)(first) ? parts_of(call) : 0) {
    for (uint32_t i = 0; i < count_; ++i) matrices_.at(i) = matrix_of((call.*port)(first + i));
  }

  std::span<const Matrix> all() const { return {matrices_.data(), count_}; }

 private:
  uint32_t count_;
  std::array<Matrix, M3D_MOST_PARTS> matrices_{};
};

/// A run of the layers, as one.
struct Run {
  std::size_t first, count;
  Matrix y;  ///< Or dy.
  Matrix w;  ///< Or dw.

  std::span<const Matrix> of(const Parts& parts) const {
    return parts.all().empty() ? parts.all() : parts.all().subspan(first, count);
  }
};

/// Calls `body` with one run of all the layers, or else with each alone. A dry run does both.
template <class Body>
void for_each_run(const Work& work, const Parts& ys, const Parts& ws, const Body& body) {
  const std::span<const Matrix> y = ys.all();
  const std::span<const Matrix> w = ws.all();
  Run all{0, y.size(), y[0].some_columns(0, 0), w[0].some_rows(0, 0)};
  bool alike = true;
  bool in_line = work.launch() != nullptr;
  for (std::size_t i = 0; i < y.size(); ++i) {
    in_line = in_line && y[i].address == all.y.some_columns(all.y.columns, 0).address &&
              w[i].address == all.w.some_rows(all.w.rows, 0).address;
    all.y.columns += y[i].columns;
    all.w.rows += w[i].rows;
    alike =
        alike && y[i].stride == all.y.stride && w[i].stride == all.w.stride && all.y.columns <= all.y.stride;
  }
  if (alike && (in_line || work.launch() == nullptr)) body(all);
  for (std::size_t i = 0; !(alike && in_line) && i < y.size(); ++i) body(Run{i, 1, y[i], w[i]});
}

/// The biases as one row, which is a copy if there are gaps between them.
std::optional<Matrix> in_one_row(Work& work, std::span<const Matrix> biases) {
  if (biases.empty()) return std::nullopt;
  Matrix row = biases[0];
  bool in_line = true;
  for (const Matrix& bias : biases.subspan(1)) {
    in_line = in_line && work.launch() != nullptr && bias.address == row.some_columns(row.columns, 0).address;
    row.stride = row.columns += bias.columns;
  }
  if (in_line) return row;
  row = work.scratch(row.dtype, 1, row.columns);
  int64_t column = 0;
  for (const Matrix& bias : biases) {
    copy_rows(work, bias, row.some_columns(column, bias.columns), {{1, 1, nullptr}});
    column += bias.columns;
  }
  return row;
}

constexpr KernelInfo joined_info(const char* op) {
  return {op, 3 * M3D_MOST_PARTS + 1, {"parts", "fp8"}, M3D_KERNEL_STRIDED};
}

/// Otherwise a later layer's columns would lose their alignment, for every kernel that reads them.
void require_aligned(const Parts& ys) {
  if (std::ranges::any_of(ys.all(), [](const Matrix& y) { return y.columns % granule != 0; }))
    throw declined("a layer's width is not a multiple of 8");
}

struct LinearJoined {
  static constexpr KernelInfo info = joined_info(M3D_OP_LINEAR_JOINED);

  static void supports(const Call& call, const Provider& provider) {
    require_aligned({call, &Call::output, 0});
    require_fp8_fit(call, provider, {call.input(0).width()});
  }
  static void run(const Call& call, const Work& outer) {
    const Parts biases(call, &Call::input, 1 + parts_of(call));
    for_each_run(outer, {call, &Call::output, 0}, {call, &Call::input, 1}, [&](const Run& layers) {
      Work work = outer;
      const std::optional<Matrix> bias = in_one_row(work, layers.of(biases));
      project(work, matrix_of(call.input(0)), layers.w, bias, layers.y);
    });
  }
};

struct LinearJoinedInputGrad {
  static constexpr KernelInfo info = joined_info(M3D_OP_LINEAR_JOINED_INPUT_GRAD);

  static void supports(const Call& call, const Provider& provider) {
    require_aligned({call, &Call::input, 0});
    require_fp8_fit(call, provider, {call.input(parts_of(call)).width()});
    require_alike(call.input(2 * parts_of(call)), call.output(0));
  }
  static void run(const Call& call, const Work& work) {
    const std::optional<Matrix> sum = optional_matrix_of(call.input(2 * parts_of(call)));
    const Matrix dx = matrix_of(call.output(0));
    for_each_run(work, {call, &Call::input, 0}, {call, &Call::input, parts_of(call)}, [&](const Run& layers) {
      project_back(work, layers.y, layers.w, layers.first == 0 ? sum : std::optional(dx), dx);
    });
  }
};

struct LinearJoinedWeightGrad {
  static constexpr KernelInfo info = joined_info(M3D_OP_LINEAR_JOINED_WEIGHT_GRAD);

  static void supports(const Call& call, const Provider& provider) {
    require_aligned({call, &Call::input, 0});
    require_fp8_fit(call, provider, {call.input(parts_of(call)).width()});
  }
  static void run(const Call& call, const Work& outer) {
    const uint32_t parts = parts_of(call);
    const Matrix x = matrix_of(call.input(parts));
    const Parts dbiases(call, &Call::input, 2 * parts + 1);
    for_each_run(outer, {call, &Call::input, 0}, {call, &Call::input, parts + 1}, [&](const Run& layers) {
      Work work = outer;
      if (dbiases.all().empty()) return add_weight_gradient(work, layers.y, x, layers.w, std::nullopt);
      const Matrix sums = add_weight_gradient_and_sum(work, layers.y, x, layers.w);
      int64_t column = 0;
      for (const Matrix& dbias : layers.of(dbiases)) {
        add_rows(work, sums.some_columns(column, dbias.columns), dbias, {{1, 1, nullptr}});
        column += dbias.columns;
      }
    });
  }
};

}  // namespace

void add_joined_kernels(Provider& provider) {
  add_ops<LinearJoined, LinearJoinedInputGrad, LinearJoinedWeightGrad>(provider);
}

}  // namespace m3d::cublas
