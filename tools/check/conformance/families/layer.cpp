// Products, norms and rotation, with their fused forms.

#include <m3d/fused_embedding.h>
#include <m3d/fused_ops.h>
#include <m3d/joined_ops.h>

#include "tools/check/conformance/families/families.hpp"

namespace m3d::conformance {
namespace {

/// The rows, out and in of a linear layer. Each in turn crosses the blocks of depth, of packed columns
/// and of a task's rows.
std::array<int64_t, 3> linear_sizes(RandomGenerator& generator) {
  return generator.fixed_or<std::array<int64_t, 3>>(
      {{401, 53, 263},
       {19, 397, 389},
       {2053, 17, 9},
       {11, 2063, 18},
       {7, 10, 6247},
       {5, 6211, 3},
       {1, 1, 1},
       {96, 128, 256},
       {389, 19, 530}},
      {generator.size(130), generator.size(130), generator.size(130)});
}

/// What generation has. The first cases have several tasks.
std::array<int64_t, 3> few_row_sizes(RandomGenerator& generator) {
  return generator.fixed_or<std::array<int64_t, 3>>(
      {{1, 1031, 192}, {16, 263, 531}, {17, 5, 64}},
      {generator.size(16), generator.size(70), generator.size(130)});
}

/// Some of cuBLASLt's kernels round a product to 16 bits, and then again after they add a bias or a sum. The
/// product is within 2 of the result, so the first rounding is at most two of the result's.
Case allowing_a_rounded_product(Case spec) {
  spec.inner_roundings += 2;
  return spec;
}

template <auto Sizes>
Case linear(RandomGenerator& generator) {
  const auto [rows, out, in] = Sizes(generator);
  Case spec{M3D_OP_LINEAR,
            {generator.noise({rows, in}).rows().within(8), generator.noise({out, in}, over_root(in)),
             generator.maybe(generator.noise({out}))},
            {result({rows, out}).within(16)}};
  return spec.inputs[2] ? allowing_a_rounded_product(spec) : spec;
}

template <auto Sizes>
Case linear_input_grad(RandomGenerator& generator) {
  const auto [rows, out, in] = Sizes(generator);
  Case spec{M3D_OP_LINEAR_INPUT_GRAD,
            {generator.noise({rows, 1, out}).rows().within(8), generator.noise({out, in}, over_root(out)),
             generator.maybe(generator.noise({rows, 1, in}).rows().within(16))},
            {result({rows, 1, in}).may_replace(2).within(16)}};
  return spec.inputs[2] ? allowing_a_rounded_product(spec) : spec;
}

template <auto Sizes>
Case linear_weight_grad(RandomGenerator& generator) {
  const auto [rows, out, in] = Sizes(generator);
  const bool weight = generator.between(0, 4) != 0;
  return {M3D_OP_LINEAR_WEIGHT_GRAD,
          {generator.noise({rows, out}, over_root(rows)).rows().within(8),
           generator.noise({rows, in}).rows().within(16),
           weight ? std::optional(generator.noise({out, in}).wide().in_place()) : std::nullopt,
           generator.maybe(generator.noise({out}).wide().in_place())}};
}

Case norm(RandomGenerator& generator) {
  const Shape x = generator.fixed_or<Shape>(
      {{3, 67, 331}, {4, 2, 1}, {83, 101, 9}, {1, 2, 4099}, {1, 9, 6152}, {2, 9, 768}},
      {generator.size(4), generator.size(20), generator.size(200)});
  return {
      M3D_OP_NORM,
      {generator.noise(x, 2, 1).rows(), generator.noise({x[2]}), generator.maybe(generator.noise({x[2]}))},
      {result(x), result({x[0], x[1], 2}).wide()},
      {{"eps", 0.05}, {"center", generator.option()}}};
}

Case norm_grad(RandomGenerator& generator) {
  const Case forward = norm(generator);
  const Shape x = forward.inputs[0]->shape;
  return {M3D_OP_NORM_GRAD,
          {generator.noise(x, over_root(x[0] * x[1])).rows(), forward.inputs[0], forward.inputs[1],
           generator.outputs_of(forward)[1], generator.maybe(generator.noise(x).rows()),
           generator.maybe(generator.noise({x[2]}).wide().in_place()),
           generator.maybe(generator.noise({x[2]}).wide().in_place())},
          {result(x).may_replace(0)},
          {forward.attributes[1]}};
}

/// Sizes at which a product may take an epilogue.
std::array<int64_t, 3> aligned_sizes(RandomGenerator& generator) {
  return generator.fixed_or<std::array<int64_t, 3>>(
      {{101, 56, 264}, {19, 392, 392}, {5, 2064, 40}, {530, 200, 72}},
      {generator.size(70), 8 * generator.size(12), 8 * generator.size(12)});
}

/// What a GPU splits along the rows, since the weights alone are too few to fill it.
std::array<int64_t, 3> many_row_sizes(RandomGenerator& generator) {
  return generator.fixed_or<std::array<int64_t, 3>>(
      {{1100, 264, 24}, {2053, 24, 264}},
      {1023 + generator.size(200), 8 * generator.size(3), 8 * generator.size(3)});
}

Case linear_add(RandomGenerator& generator) {
  Case spec = linear<aligned_sizes>(generator);
  spec.op = M3D_OP_LINEAR_ADD;
  spec.inputs.emplace_back(generator.noise(spec.outputs[0].shape).rows());
  return allowing_a_rounded_product(spec);
}

Case linear_gelu(RandomGenerator& generator) {
  Case spec = linear<aligned_sizes>(generator);
  spec.op = M3D_OP_LINEAR_GELU;
  spec.inner_roundings = 2;
  if (!generator.option()) return spec;
  spec.outputs.push_back(result(spec.outputs[0].shape));
  spec.attributes.emplace_back("keep", true);
  return spec;
}

Case linear_gelu_grad(RandomGenerator& generator) {
  const auto [rows, out, in] = aligned_sizes(generator);
  return {.op = M3D_OP_LINEAR_GELU_GRAD,
          .inputs = {generator.noise({rows, out}).rows(), generator.noise({out, in}, over_root(out)),
                     generator.noise({rows, in}, 2).rows()},
          .outputs = {result({rows, in})},
          .inner_roundings = 2};
}

Case linear_swiglu(RandomGenerator& generator) {
  const auto [rows, out, in] = aligned_sizes(generator);
  Case spec{.op = M3D_OP_LINEAR_SWIGLU,
            .inputs = {generator.noise({rows, in}), generator.noise({out, in}, over_root(in)),
                       generator.noise({out, in}, over_root(in))},
            .outputs = {Port{{rows, out}}},
            .inner_roundings = 4};  // Of the gate, at its steepest, and of its factor.
  if (!generator.option()) return spec;
  spec.outputs.insert(spec.outputs.end(), {Port{{rows, out}}, Port{{rows, out}}.placed(Place::beside)});
  spec.attributes.emplace_back("keep", true);
  return spec;
}

Case linear_swiglu_grad(RandomGenerator& generator) {
  const auto [rows, out, in] = aligned_sizes(generator);
  return {.op = M3D_OP_LINEAR_SWIGLU_GRAD,
          .inputs = {generator.noise({rows, out}), generator.noise({out, in}, over_root(out)),
                     generator.noise({rows, in}, 2), generator.noise({rows, in}).placed(Place::beside)},
          .outputs = {Port{{rows, in}}, Port{{rows, in}}.placed(Place::beside)},
          .inner_roundings = 2};
}

/// No rows are counted in fp8. Its tensor cores keep about 13 bits of a partial sum.
template <Make Plain>
Case in_fp8(RandomGenerator& generator) {
  Case spec = Plain(generator);
  for (std::optional<Port>& port : spec.inputs) {
    if (port) port->batched = false;
  }
  for (Port& port : spec.outputs) port.batched = false;
  spec.attributes.emplace_back("fp8", true);
  spec.tolerance = 0x1p-9;
  return spec;
}

/// The sizes of linear layers that read one input.
struct Siblings {
  explicit Siblings(RandomGenerator& generator)
      : rows{generator.size(3), generator.size(30)}, in(generator.size(70)) {
    widths.resize(generator.between(2, 4));
    for (int64_t& width : widths) width = 8 * generator.size(6);
    widths = generator.fixed_or<Shape>({{264, 264, 264}, {64, 16, 16}, Shape(M3D_MOST_PARTS, 8)}, widths);
  }

  Shape by_rows(int64_t width) const { return {rows[0], rows[1], width}; }
  std::vector<Attribute> attributes() const { return {{"parts", std::ssize(widths)}}; }

  /// Adds the port `make(width)` for each layer.
  template <class Ports, class Make>
  void add(Ports& ports, Place place, const Make& make) const {
    for (std::size_t i = 0; i < widths.size(); ++i)
      ports.emplace_back(make(widths[i]).placed(i > 0 ? place : Place::apart));
  }

  Shape rows;
  int64_t in;
  Shape widths;
};

/// Parameters lie one after the other, or not.
Place parameters_place(RandomGenerator& generator) {
  return generator.option() ? Place::after : Place::apart;
}

Case linear_joined(RandomGenerator& generator) {
  const Siblings of(generator);
  Case spec{M3D_OP_LINEAR_JOINED, {generator.noise(of.by_rows(of.in))}, {}, of.attributes()};
  of.add(spec.inputs, parameters_place(generator), [&](int64_t out) {
    return generator.noise({out, of.in}, over_root(of.in));
  });
  if (generator.option())
    of.add(spec.inputs, parameters_place(generator), [&](int64_t out) { return generator.noise({out}); });
  of.add(spec.outputs, Place::beside, [&](int64_t out) { return Port{of.by_rows(out)}; });
  return spec.inputs.size() > 1 + of.widths.size() ? allowing_a_rounded_product(spec) : spec;
}

Case linear_joined_input_grad(RandomGenerator& generator) {
  const Siblings of(generator);
  const int64_t parts = std::ssize(of.widths);
  Case spec{
      M3D_OP_LINEAR_JOINED_INPUT_GRAD, {}, {Port{of.by_rows(of.in)}.may_replace(2 * parts)}, of.attributes()};
  of.add(spec.inputs, Place::beside, [&](int64_t out) { return generator.noise(of.by_rows(out), 0.5); });
  of.add(spec.inputs, parameters_place(generator), [&](int64_t out) {
    return generator.noise({out, of.in}, over_root(parts * out));
  });
  spec.inputs.push_back(generator.maybe(generator.noise(of.by_rows(of.in), 0.5)));
  spec.inner_roundings = static_cast<int>(parts);  // The running sum's, where the weights lie apart.
  return spec;
}

Case linear_joined_weight_grad(RandomGenerator& generator) {
  const Siblings of(generator);
  Case spec{M3D_OP_LINEAR_JOINED_WEIGHT_GRAD, {}, {}, of.attributes()};
  of.add(spec.inputs, Place::beside,
         [&](int64_t out) { return generator.noise(of.by_rows(out), over_root(of.rows[0] * of.rows[1])); });
  spec.inputs.emplace_back(generator.noise(of.by_rows(of.in)));
  of.add(spec.inputs, parameters_place(generator), [&](int64_t out) {
    return generator.noise({out, of.in}).wide().in_place();
  });
  if (generator.option())
    of.add(spec.inputs, parameters_place(generator),
           [&](int64_t out) { return generator.noise({out}).wide().in_place(); });
  return spec;
}

/// Gives a case dropout: its attributes, and the samples as the next input.
void add_dropout(RandomGenerator& generator, Case& spec) {
  spec.inputs.emplace_back(sample_indices(generator, spec.outputs[0].shape[0]));
  spec.attributes.insert(
      spec.attributes.end(),
      {{"probability", 0.5}, {"key", random_key(generator)}, {"first_row", generator.size(1 << 23)}});
}

Case add_norm(RandomGenerator& generator) {
  Case spec = norm(generator);
  const Shape x = spec.outputs[0].shape;
  spec.op = M3D_OP_ADD_NORM;
  const bool drops = generator.option();
  if (drops) add_dropout(generator, spec);
  spec.inputs.resize(4);
  // Small whole numbers keep the total exact in every type, so the norm sees the reference's.
  spec.inputs[0] = generator.integers(x, -9, 19).rows();
  if (!drops || generator.option()) spec.inputs.emplace_back(generator.integers(x, -9, 9).rows());
  spec.outputs.push_back(result(x).may_replace(0));
  return spec;
}

/// Its values are small whole numbers too.
Case embedding_add_norm(RandomGenerator& generator) {
  const Case last = norm(generator);
  const Shape x = last.outputs[0].shape;
  Case spec{M3D_OP_EMBEDDING_ADD_NORM, {}, {result(x)}};
  const auto add_lookup = [&] {
    const int64_t entries = generator.size(30);
    spec.inputs.emplace_back(generator.integers({entries, x[2]}, -9, 19));
    spec.inputs.emplace_back(ids(generator, {x[0], x[1]}, entries));
  };
  add_lookup();
  if (generator.option()) {
    add_lookup();
  } else {
    spec.inputs.insert(spec.inputs.end(), {generator.integers(x, -9, 9).rows(), std::nullopt});
    spec.outputs[0].over = 2;
  }
  if (generator.option()) add_dropout(generator, spec);
  if (generator.between(0, 3) == 0) return spec;
  spec.inputs.resize(5);
  spec.inputs.insert(spec.inputs.end(), {last.inputs[1], last.inputs[2]});
  spec.outputs.insert(spec.outputs.end(), last.outputs.begin(), last.outputs.end());
  spec.attributes.insert(spec.attributes.end(), last.attributes.begin(), last.attributes.end());
  return spec;
}

Case norm_grad_dropout(RandomGenerator& generator) {
  Case spec = norm_grad(generator);
  spec.op = M3D_OP_NORM_GRAD_DROPOUT;
  add_dropout(generator, spec);
  spec.outputs.push_back(result(spec.outputs[0].shape));
  return spec;
}

Case rotate(RandomGenerator& generator) {
  const int64_t pairs = generator.size(40);
  const int64_t head_size = 2 * pairs + (generator.option() ? generator.size(9) : 0);
  const int64_t entries = generator.size(20);
  const Shape x{generator.size(4), generator.fixed_or<int64_t>({700}, generator.size(20)),
                generator.size(4) * head_size};
  return {M3D_OP_ROTATE,
          {generator.noise(x).rows().within(8), ids(generator, {x[0], x[1]}, entries),
           generator.noise({entries, 2, pairs}).wide()},
          {result(x).may_replace(0).within(8)},
          {{"head_size", head_size}, {"interleaved", generator.option()}, {"inverse", generator.option()}}};
}

}  // namespace

std::vector<Family> layer_families() {
  const auto fused_on_gpu = [](const char* name, Make make) {
    return Family{.name = name, .make = make, .provider = "reference", .fused = true};
  };
  return {
      {.name = "linear", .make = linear<linear_sizes>, .cases = 30},
      {"linear_of_few_rows", linear<few_row_sizes>},
      {.name = "linear_input_grad", .make = linear_input_grad<linear_sizes>, .cases = 30},
      {.name = "linear_weight_grad", .make = linear_weight_grad<linear_sizes>, .cases = 30},
      {.name = "linear_weight_grad_of_many_rows", .make = linear_weight_grad<many_row_sizes>, .cases = 4},
      {"norm", norm},
      {"norm_grad", norm_grad},
      {.name = "linear_add", .make = linear_add, .fused = true},
      fused_on_gpu("linear_gelu", linear_gelu),
      fused_on_gpu("linear_gelu_grad", linear_gelu_grad),
      fused_on_gpu("linear_swiglu", linear_swiglu),
      fused_on_gpu("linear_swiglu_grad", linear_swiglu_grad),
      fused_on_gpu("linear_in_fp8", in_fp8<linear<aligned_sizes>>),
      fused_on_gpu("linear_input_grad_in_fp8", in_fp8<linear_input_grad<aligned_sizes>>),
      fused_on_gpu("linear_weight_grad_in_fp8", in_fp8<linear_weight_grad<aligned_sizes>>),
      fused_on_gpu("linear_joined", linear_joined),
      fused_on_gpu("linear_joined_input_grad", linear_joined_input_grad),
      fused_on_gpu("linear_joined_weight_grad", linear_joined_weight_grad),
      {.name = "add_norm", .make = add_norm, .fused = true},
      fused_on_gpu("embedding_add_norm", embedding_add_norm),
      {.name = "norm_grad_dropout", .make = norm_grad_dropout, .fused = true},
      {"rotate", rotate},
  };
}

}  // namespace m3d::conformance
