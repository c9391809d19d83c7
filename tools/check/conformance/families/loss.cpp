// The cross-entropy, on a replicated and on a sharded vocabulary.

#include "tools/check/conformance/families/families.hpp"

namespace m3d::conformance {
namespace {

/// With `Extreme`, logits are whole numbers in the thousands.
template <bool Extreme>
Case cross_entropy(RandomGenerator& generator) {
  const auto [rows, vocab, n] = generator.fixed_or<std::array<int64_t, 3>>(
      {{1031, 37, 10}, {3, 50257, 4}, {9, 521, 390}, {2, 1, 1}, {10, 8192, 16}},
      {generator.size(70), generator.size(300), generator.size(70)});
  Port x = Extreme ? generator.integers({rows, n}, -2, 2) : generator.noise({rows, n});
  Port w = Extreme ? generator.integers({vocab, n}, -2, 2) : generator.noise({vocab, n}, over_root(n));
  const std::optional<Port> bias =
      Extreme ? generator.integers({vocab}, -9000, 9000) : generator.maybe(generator.noise({vocab}));
  return {M3D_OP_LINEAR_CROSS_ENTROPY,
          {std::move(x).rows(), w, bias, ids(generator, {rows}, vocab)},
          {result({rows}).wide()},
          {},
          fp32_tolerance,
          4};
}

template <bool Extreme>
Case cross_entropy_grad(RandomGenerator& generator) {
  const Case forward = cross_entropy<Extreme>(generator);
  const Shape x = forward.inputs[0]->shape;
  const Shape w = forward.inputs[1]->shape;
  const bool weight = generator.between(0, 4) != 0;
  return {M3D_OP_LINEAR_CROSS_ENTROPY_GRAD,
          {generator.noise({x[0]}, Extreme ? over_root(x[0]) : 1).rows().wide(), forward.inputs[0],
           forward.inputs[1], forward.inputs[2], forward.inputs[3],
           weight ? std::optional(generator.noise(w).wide().in_place()) : std::nullopt,
           forward.inputs[2] ? generator.maybe(generator.noise({w[0]}).wide().in_place()) : std::nullopt},
          {result(x), result({x[0]}).wide()},
          {},
          fp32_tolerance,
          8};
}

/// What Hopper's kernel takes: no bias, no count, and a width that is a multiple of 8. With `Extreme`, most
/// targets' logits are tens below the largest.
template <bool Extreme>
Case plain_cross_entropy_grad(RandomGenerator& generator) {
  const auto [rows, vocab, n] = generator.fixed_or<std::array<int64_t, 3>>(
      {{300, 401, 72}, {3, 50257, 8}}, {generator.size(70), generator.size(300), 8 * generator.size(8)});
  return {M3D_OP_LINEAR_CROSS_ENTROPY_GRAD,
          {generator.noise({rows}, Extreme ? 0x1p-4 : 1).wide(),
           Extreme ? generator.integers({rows, n}, -2, 2) : generator.noise({rows, n}),
           Extreme ? generator.integers({vocab, n}, -2, 2) : generator.noise({vocab, n}, over_root(n)),
           std::nullopt, Port{{rows}, ids(generator, {rows}, vocab).values, M3D_INT32},
           generator.maybe(generator.noise({vocab, n}).wide().in_place())},
          {Port{{rows, n}}, Port{{rows}}.wide()},
          {},
          fp32_tolerance,
          8};
}

/// The middle one of three parts of the classes. With `Extreme`, logits are in the thousands.
template <bool Extreme>
Case logit_statistics(RandomGenerator& generator) {
  const Shape logits = generator.fixed_or<Shape>({{1031, 137}, {3, 25129}, {2, 1}, {10, 4096}},
                                                 {generator.size(70), generator.size(300)});
  return {M3D_OP_LOGIT_STATISTICS,
          {generator.noise(logits, Extreme ? 5000 : 2).rows(), ids(generator, {logits[0]}, 3 * logits[1])},
          {result({logits[0], 2}).wide()},
          {{"first_class", logits[1]}}};
}

template <bool Extreme>
Case split_cross_entropy(RandomGenerator& generator) {
  const Case own = logit_statistics<Extreme>(generator);
  const Shape logits = own.inputs[0]->shape;
  // The statistics are not counted, so they have the rows of the bound.
  Port statistics = Port{{3, logits[0] + 3, 2}}.wide();
  for (int64_t part = 0; part < 3; ++part) {
    Case other = own;
    if (part != 1) other.inputs[0] = generator.noise(logits, Extreme ? 5000 : 2);
    other.attributes = {{"first_class", part * logits[1]}};
    const Values values = generator.outputs_of(other)[0].values;
    statistics.values.insert(statistics.values.end(), values.begin(), values.end());
    statistics.values.insert(statistics.values.end(), 6, NAN);
  }
  Case spec{
      M3D_OP_SPLIT_CROSS_ENTROPY,
      {own.inputs[0], own.inputs[1], statistics, generator.maybe(generator.noise({logits[0]}).rows().wide())},
      {result({logits[0]}).wide()},
      own.attributes};
  if (spec.inputs[3]) spec.outputs.push_back(result(logits).may_replace(0));
  return spec;
}

}  // namespace

std::vector<Family> loss_families() {
  return {
      {"cross_entropy", cross_entropy<false>},
      {"cross_entropy_grad", cross_entropy_grad<false>},
      extreme("cross_entropy_of_extreme_logits", cross_entropy<true>),
      extreme("cross_entropy_grad_of_extreme_logits", cross_entropy_grad<true>),
      {.name = "cross_entropy_grad_of_a_plain_head", .make = plain_cross_entropy_grad<false>, .cases = 6},
      {.name = "cross_entropy_grad_of_a_plain_head_far_off",
       .make = plain_cross_entropy_grad<true>,
       .cases = 6},
      {"logit_statistics", logit_statistics<false>},
      {"split_cross_entropy", split_cross_entropy<false>},
      extreme("statistics_of_extreme_logits", logit_statistics<true>),
      extreme("split_cross_entropy_of_extreme_logits", split_cross_entropy<true>),
  };
}

}  // namespace m3d::conformance
