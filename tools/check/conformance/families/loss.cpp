// The cross-entropy, on a replicated and on a sharded vocabulary.

#include "tools/check/conformance/families/families.hpp"

namespace m3d::conformance {
namespace {

/// With `Extreme`, logits are whole numbers in the thousands.
template <bool Extreme>
Case cross_entropy(RandomGenerator& random) {
  const auto [rows, vocab, n] = random.fixed_or<std::array<int64_t, 3>>(
      {{1031, 37, 10}, {3, 50257, 4}, {9, 521, 390}, {2, 1, 1}, {10, 8192, 16}},
      {random.size(70), random.size(300), random.size(70)});
  Port x = Extreme ? random.integers({rows, n}, -2, 2) : random.noise({rows, n});
  Port w = Extreme ? random.integers({vocab, n}, -2, 2) : random.noise({vocab, n}, over_root(n));
  const std::optional<Port> bias =
      Extreme ? random.integers({vocab}, -9000, 9000) : random.maybe(random.noise({vocab}));
  return {M3D_OP_LINEAR_CROSS_ENTROPY,
          {std::move(x).rows(), w, bias, ids(random, {rows}, vocab)},
          {result({rows}).wide()},
          {},
          fp32_tolerance,
          4};
}

template <bool Extreme>
Case cross_entropy_grad(RandomGenerator& random) {
  const Case forward = cross_entropy<Extreme>(random);
  const Shape x = forward.inputs[0]->shape;
  const Shape w = forward.inputs[1]->shape;
  const bool weight = random.between(0, 4) != 0;
  return {M3D_OP_LINEAR_CROSS_ENTROPY_GRAD,
          {random.rows({x[0]}, Extreme ? over_root(x[0]) : 1).wide(), forward.inputs[0], forward.inputs[1],
           forward.inputs[2], forward.inputs[3], weight ? std::optional(random.accumulator(w)) : std::nullopt,
           forward.inputs[2] ? random.maybe(random.accumulator({w[0]})) : std::nullopt},
          {result(x), result({x[0]}).wide()},
          {},
          fp32_tolerance,
          8};
}

/// What Hopper's kernel takes: no bias, no count, and a width that is a multiple of 8. With `Extreme`, most
/// targets' logits are tens below the largest.
template <bool Extreme>
Case plain_cross_entropy_grad(RandomGenerator& random) {
  const auto [rows, vocab, n] = random.fixed_or<std::array<int64_t, 3>>(
      {{300, 401, 72}, {3, 50257, 8}}, {random.size(70), random.size(300), 8 * random.size(8)});
  return {M3D_OP_LINEAR_CROSS_ENTROPY_GRAD,
          {random.noise({rows}, Extreme ? 0x1p-4 : 1).wide(),
           Extreme ? random.integers({rows, n}, -2, 2) : random.noise({rows, n}),
           Extreme ? random.integers({vocab, n}, -2, 2) : random.noise({vocab, n}, over_root(n)),
           std::nullopt, Port{{rows}, ids(random, {rows}, vocab).values, M3D_INT32},
           random.maybe(random.accumulator({vocab, n}))},
          {Port{{rows, n}}, Port{{rows}}.wide()},
          {},
          fp32_tolerance,
          8};
}

/// The middle one of three parts of the classes. With `Extreme`, logits are in the thousands.
template <bool Extreme>
Case logit_statistics(RandomGenerator& random) {
  const Shape logits = random.fixed_or<Shape>({{1031, 137}, {3, 25129}, {2, 1}, {10, 4096}},
                                              {random.size(70), random.size(300)});
  return {M3D_OP_LOGIT_STATISTICS,
          {random.rows(logits, Extreme ? 5000 : 2), ids(random, {logits[0]}, 3 * logits[1])},
          {result({logits[0], 2}).wide()},
          {{"first_class", logits[1]}}};
}

template <bool Extreme>
Case split_cross_entropy(RandomGenerator& random) {
  const Case own = logit_statistics<Extreme>(random);
  const Shape logits = own.inputs[0]->shape;
  // The statistics are not counted, so they have the rows of the bound.
  Port statistics = Port{{3, logits[0] + 3, 2}}.wide();
  for (int64_t part = 0; part < 3; ++part) {
    Case other = own;
    if (part != 1) other.inputs[0] = random.noise(logits, Extreme ? 5000 : 2);
    other.attributes = {{"first_class", part * logits[1]}};
    const Values values = random.outputs_of(other)[0].values;
    statistics.values.insert(statistics.values.end(), values.begin(), values.end());
    statistics.values.insert(statistics.values.end(), 6, NAN);
  }
  Case spec{M3D_OP_SPLIT_CROSS_ENTROPY,
            {own.inputs[0], own.inputs[1], statistics, random.maybe(random.rows({logits[0]}).wide())},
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
