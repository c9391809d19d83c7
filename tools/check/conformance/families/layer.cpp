// Products, norms and rotation, with their fused forms.

#include <m3d/fused_embedding.h>
#include <m3d/fused_ops.h>
#include <m3d/joined_ops.h>

#include "tools/check/conformance/families/families.hpp"

namespace m3d::conformance {
namespace {

/// The rows, out and in of a linear layer. Each in turn crosses the blocks of depth, of packed columns
/// and of a task's rows.
std::array<int64_t, 3> linear_sizes(RandomGenerator& random) {
  return random.fixed_or<std::array<int64_t, 3>>({{401, 53, 263},
                                                  {19, 397, 389},
                                                  {2053, 17, 9},
                                                  {11, 2063, 18},
                                                  {7, 10, 6247},
                                                  {5, 6211, 3},
                                                  {1, 1, 1},
                                                  {96, 128, 256},
                                                  {389, 19, 530}},
                                                 {random.size(130), random.size(130), random.size(130)});
}

/// What generation has. The first cases have several tasks.
std::array<int64_t, 3> few_row_sizes(RandomGenerator& random) {
  return random.fixed_or<std::array<int64_t, 3>>({{1, 1031, 192}, {16, 263, 531}, {17, 5, 64}},
                                                 {random.size(16), random.size(70), random.size(130)});
}

/// Some of cuBLASLt's kernels round a product to 16 bits, and then again after they add a bias or a sum. The
/// product is within 2 of the result, so the first rounding is at most two of the result's.
Case allowing_a_rounded_product(Case spec) {
  spec.inner_roundings += 2;
  return spec;
}

template <auto Sizes>
Case linear(RandomGenerator& random) {
  const auto [rows, out, in] = Sizes(random);
  Case spec{M3D_OP_LINEAR,
            {random.rows({rows, in}).within(8), random.noise({out, in}, over_root(in)),
             random.maybe(random.noise({out}))},
            {result({rows, out}).within(16)}};
  return spec.inputs[2] ? allowing_a_rounded_product(spec) : spec;
}

template <auto Sizes>
Case linear_input_grad(RandomGenerator& random) {
  const auto [rows, out, in] = Sizes(random);
  Case spec{M3D_OP_LINEAR_INPUT_GRAD,
            {random.rows({rows, 1, out}).within(8), random.noise({out, in}, over_root(out)),
             random.maybe(random.rows({rows, 1, in}).within(16))},
            {result({rows, 1, in}).may_replace(2).within(16)}};
  return spec.inputs[2] ? allowing_a_rounded_product(spec) : spec;
}

template <auto Sizes>
Case linear_weight_grad(RandomGenerator& random) {
  const auto [rows, out, in] = Sizes(random);
  const bool weight = random.between(0, 4) != 0;
  return {M3D_OP_LINEAR_WEIGHT_GRAD,
          {random.rows({rows, out}, over_root(rows)).within(8), random.rows({rows, in}).within(16),
           weight ? std::optional(random.accumulator({out, in})) : std::nullopt,
           random.maybe(random.accumulator({out}))}};
}

Case norm(RandomGenerator& random) {
  const Shape x =
      random.fixed_or<Shape>({{3, 67, 331}, {4, 2, 1}, {83, 101, 9}, {1, 2, 4099}, {1, 9, 6152}, {2, 9, 768}},
                             {random.size(4), random.size(20), random.size(200)});
  return {M3D_OP_NORM,
          {random.rows(x, 2, 1), random.noise({x[2]}), random.maybe(random.noise({x[2]}))},
          {result(x), result({x[0], x[1], 2}).wide()},
          {{"eps", 0.05}, {"center", random.option()}}};
}

Case norm_grad(RandomGenerator& random) {
  const Case forward = norm(random);
  const Shape x = forward.inputs[0]->shape;
  return {M3D_OP_NORM_GRAD,
          {random.rows(x, over_root(x[0] * x[1])), forward.inputs[0], forward.inputs[1],
           random.outputs_of(forward)[1], random.maybe(random.rows(x)),
           random.maybe(random.accumulator({x[2]})), random.maybe(random.accumulator({x[2]}))},
          {result(x).may_replace(0)},
          {forward.attributes[1]}};
}

/// Sizes at which a product may take an epilogue.
std::array<int64_t, 3> aligned_sizes(RandomGenerator& random) {
  return random.fixed_or<std::array<int64_t, 3>>(
      {{101, 56, 264}, {19, 392, 392}, {5, 2064, 40}, {530, 200, 72}},
      {random.size(70), 8 * random.size(12), 8 * random.size(12)});
}

/// What a GPU splits along the rows, since the weights alone are too few to fill it.
std::array<int64_t, 3> many_row_sizes(RandomGenerator& random) {
  return random.fixed_or<std::array<int64_t, 3>>(
      {{1100, 264, 24}, {2053, 24, 264}}, {1023 + random.size(200), 8 * random.size(3), 8 * random.size(3)});
}

Case linear_add(RandomGenerator& random) {
  Case spec = linear<aligned_sizes>(random);
  spec.op = M3D_OP_LINEAR_ADD;
  spec.inputs.emplace_back(random.rows(spec.outputs[0].shape));
  return allowing_a_rounded_product(spec);
}

Case linear_gelu(RandomGenerator& random) {
  Case spec = linear<aligned_sizes>(random);
  spec.op = M3D_OP_LINEAR_GELU;
  spec.inner_roundings = 2;
  if (!random.option()) return spec;
  spec.outputs.push_back(result(spec.outputs[0].shape));
  spec.attributes.emplace_back("keep", true);
  return spec;
}

Case linear_gelu_grad(RandomGenerator& random) {
  const auto [rows, out, in] = aligned_sizes(random);
  return {.op = M3D_OP_LINEAR_GELU_GRAD,
          .inputs = {random.rows({rows, out}), random.noise({out, in}, over_root(out)),
                     random.rows({rows, in}, 2)},
          .outputs = {result({rows, in})},
          .inner_roundings = 2};
}

Case linear_swiglu(RandomGenerator& random) {
  const auto [rows, out, in] = aligned_sizes(random);
  Case spec{.op = M3D_OP_LINEAR_SWIGLU,
            .inputs = {random.noise({rows, in}), random.noise({out, in}, over_root(in)),
                       random.noise({out, in}, over_root(in))},
            .outputs = {Port{{rows, out}}},
            .inner_roundings = 4};  // Of the gate, at its steepest, and of its factor.
  if (!random.option()) return spec;
  spec.outputs.insert(spec.outputs.end(), {Port{{rows, out}}, Port{{rows, out}}.placed(Place::beside)});
  spec.attributes.emplace_back("keep", true);
  return spec;
}

Case linear_swiglu_grad(RandomGenerator& random) {
  const auto [rows, out, in] = aligned_sizes(random);
  return {.op = M3D_OP_LINEAR_SWIGLU_GRAD,
          .inputs = {random.noise({rows, out}), random.noise({out, in}, over_root(out)),
                     random.noise({rows, in}, 2), random.noise({rows, in}).placed(Place::beside)},
          .outputs = {Port{{rows, in}}, Port{{rows, in}}.placed(Place::beside)},
          .inner_roundings = 2};
}

/// No rows are counted in fp8. Its tensor cores keep about 13 bits of a partial sum.
template <Make Plain>
Case in_fp8(RandomGenerator& random) {
  Case spec = Plain(random);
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
  explicit Siblings(RandomGenerator& random) : rows{random.size(3), random.size(30)}, in(random.size(70)) {
    widths.resize(random.between(2, 4));
    for (int64_t& width : widths) width = 8 * random.size(6);
    widths = random.fixed_or<Shape>({{264, 264, 264}, {64, 16, 16}, Shape(M3D_MOST_PARTS, 8)}, widths);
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
Place parameters_place(RandomGenerator& random) { return random.option() ? Place::after : Place::apart; }

Case linear_joined(RandomGenerator& random) {
  const Siblings of(random);
  Case spec{M3D_OP_LINEAR_JOINED, {random.noise(of.by_rows(of.in))}, {}, of.attributes()};
  of.add(spec.inputs, parameters_place(random), [&](int64_t out) {
    return random.noise({out, of.in}, over_root(of.in));
  });
  if (random.option())
    of.add(spec.inputs, parameters_place(random), [&](int64_t out) { return random.noise({out}); });
  of.add(spec.outputs, Place::beside, [&](int64_t out) { return Port{of.by_rows(out)}; });
  return spec.inputs.size() > 1 + of.widths.size() ? allowing_a_rounded_product(spec) : spec;
}

Case linear_joined_input_grad(RandomGenerator& random) {
  const Siblings of(random);
  const int64_t parts = std::ssize(of.widths);
  Case spec{
      M3D_OP_LINEAR_JOINED_INPUT_GRAD, {}, {Port{of.by_rows(of.in)}.may_replace(2 * parts)}, of.attributes()};
  of.add(spec.inputs, Place::beside, [&](int64_t out) { return random.noise(of.by_rows(out), 0.5); });
  of.add(spec.inputs, parameters_place(random), [&](int64_t out) {
    return random.noise({out, of.in}, over_root(parts * out));
  });
  spec.inputs.push_back(random.maybe(random.noise(of.by_rows(of.in), 0.5)));
  spec.inner_roundings = static_cast<int>(parts);  // The running sum's, where the weights lie apart.
  return spec;
}

Case linear_joined_weight_grad(RandomGenerator& random) {
  const Siblings of(random);
  Case spec{M3D_OP_LINEAR_JOINED_WEIGHT_GRAD, {}, {}, of.attributes()};
  of.add(spec.inputs, Place::beside,
         [&](int64_t out) { return random.noise(of.by_rows(out), over_root(of.rows[0] * of.rows[1])); });
  spec.inputs.emplace_back(random.noise(of.by_rows(of.in)));
  of.add(spec.inputs, parameters_place(random), [&](int64_t out) {
    return random.accumulator({out, of.in});
  });
  if (random.option())
    of.add(spec.inputs, parameters_place(random), [&](int64_t out) { return random.accumulator({out}); });
  return spec;
}

/// Gives a case dropout: its attributes, and the samples as the next input.
void add_dropout(RandomGenerator& random, Case& spec) {
  spec.inputs.emplace_back(sample_indices(random, spec.outputs[0].shape[0]));
  spec.attributes.insert(
      spec.attributes.end(),
      {{"probability", 0.5}, {"key", random_key(random)}, {"first_row", random.size(1 << 23)}});
}

Case add_norm(RandomGenerator& random) {
  Case spec = norm(random);
  const Shape x = spec.outputs[0].shape;
  spec.op = M3D_OP_ADD_NORM;
  const bool drops = random.option();
  if (drops) add_dropout(random, spec);
  spec.inputs.resize(4);
  // Small whole numbers keep the total exact in every type, so the norm sees the reference's.
  spec.inputs[0] = random.integers(x, -9, 19).rows();
  if (!drops || random.option()) spec.inputs.emplace_back(random.integers(x, -9, 9).rows());
  spec.outputs.push_back(result(x).may_replace(0));
  return spec;
}

/// Its values are small whole numbers too.
Case embedding_add_norm(RandomGenerator& random) {
  const Case last = norm(random);
  const Shape x = last.outputs[0].shape;
  Case spec{M3D_OP_EMBEDDING_ADD_NORM, {}, {result(x)}};
  const auto add_lookup = [&] {
    const int64_t entries = random.size(30);
    spec.inputs.emplace_back(random.integers({entries, x[2]}, -9, 19));
    spec.inputs.emplace_back(ids(random, {x[0], x[1]}, entries));
  };
  add_lookup();
  if (random.option()) {
    add_lookup();
  } else {
    spec.inputs.insert(spec.inputs.end(), {random.integers(x, -9, 9).rows(), std::nullopt});
    spec.outputs[0].over = 2;
  }
  if (random.option()) add_dropout(random, spec);
  if (random.between(0, 3) == 0) return spec;
  spec.inputs.resize(5);
  spec.inputs.insert(spec.inputs.end(), {last.inputs[1], last.inputs[2]});
  spec.outputs.insert(spec.outputs.end(), last.outputs.begin(), last.outputs.end());
  spec.attributes.insert(spec.attributes.end(), last.attributes.begin(), last.attributes.end());
  return spec;
}

Case norm_grad_dropout(RandomGenerator& random) {
  Case spec = norm_grad(random);
  spec.op = M3D_OP_NORM_GRAD_DROPOUT;
  add_dropout(random, spec);
  spec.outputs.push_back(result(spec.outputs[0].shape));
  return spec;
}

Case rotate(RandomGenerator& random) {
  const int64_t pairs = random.size(40);
  const int64_t head_size = 2 * pairs + (random.option() ? random.size(9) : 0);
  const int64_t entries = random.size(20);
  const Shape x{random.size(4), random.fixed_or<int64_t>({700}, random.size(20)), random.size(4) * head_size};
  return {M3D_OP_ROTATE,
          {random.rows(x).within(8), ids(random, {x[0], x[1]}, entries),
           random.noise({entries, 2, pairs}).wide()},
          {result(x).may_replace(0).within(8)},
          {{"head_size", head_size}, {"interleaved", random.option()}, {"inverse", random.option()}}};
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
