// Ops that copy, list or treat each element alone.

#include <m3d/fused_ops.h>

#include "tools/check/conformance/families/families.hpp"

namespace m3d::conformance {
namespace {

Case add(RandomGenerator& generator) {
  const Shape shape = flat_shape(generator);
  return {M3D_OP_ADD,
          {generator.noise(shape).rows(), generator.noise(shape).rows()},
          {result(shape).may_replace(0)}};
}

Case full(RandomGenerator& generator) {
  const Shape shape = flat_shape(generator);
  return {M3D_OP_FULL,
          {result(shape), generator.maybe(generator.noise({}).as(M3D_FP64))},
          {result(shape)},
          {{"value", -2.3}}};
}

Case clear(RandomGenerator& generator) {
  const std::array<m3d_dtype, 4> types{M3D_FP32, M3D_FP64, M3D_INT32, M3D_INT64};
  return {M3D_OP_CLEAR,
          {generator.integers(flat_shape(generator), 1, 9)
               .as(types.at(generator.between(0, 3)))
               .rows()
               .in_place()}};
}

Case convert(RandomGenerator& generator) {
  const Shape shape = flat_shape(generator);
  return {
      M3D_OP_CONVERT, {generator.noise(shape).rows()}, {result(shape).as(M3D_FP64)}, {{"dtype", +M3D_FP64}}};
}

Case assign(RandomGenerator& generator) {
  const Shape shape = flat_shape(generator);
  return {M3D_OP_ASSIGN,
          {generator.noise(shape).as(M3D_FP64).rows(), generator.noise(shape).rows().in_place()}};
}

Case accumulate(RandomGenerator& generator) {
  const Shape shape = flat_shape(generator);
  return {M3D_OP_ACCUMULATE, {generator.noise(shape).rows(), generator.noise(shape).rows().in_place()}};
}

Case sum(RandomGenerator& generator) {
  return {M3D_OP_SUM,
          {generator.noise(flat_shape(generator), 1, 3).rows(), generator.noise({}).as(M3D_FP64).in_place()},
          {},
          {{"squared", generator.option()}},
          1e-12};
}

Case clip_scale(RandomGenerator& generator) {
  return {M3D_OP_CLIP_SCALE,
          {generator.noise({}, 1, 2).as(M3D_FP64), generator.maybe(generator.noise({}, 0.2, 1).as(M3D_FP64))},
          {Port{}.as(M3D_FP64)},
          {{"max_norm", generator.option() ? 1.2 : 0.0}}};
}

template <bool Gradient>
Case embedding(RandomGenerator& generator) {
  const Shape rows =
      generator.fixed_or<Shape>({{5, 130}, {9, 500}, {3, 100}}, {generator.size(5), generator.size(30)});
  const int64_t entries = generator.fixed_or<int64_t>({37, 900, 1}, generator.size(50));
  const int64_t planes = generator.option() ? 2 : 1;
  const auto n = generator.fixed_or<int64_t>({131, 8, 2100}, generator.size(200));
  const Shape y{rows[0], rows[1], n};
  Port table = generator.noise(planes > 1 ? Shape{planes, entries, n} : Shape{entries, n});
  const Port chosen = ids(generator, rows, planes * entries);
  const Attribute first_row("first_row", generator.option() ? generator.between(0, entries / 2) : 0);
  if (!Gradient) return {M3D_OP_EMBEDDING, {table, chosen}, {result(y)}, {first_row}};
  return {
      M3D_OP_EMBEDDING_GRAD,
      {generator.noise(y, over_root(rows[0] * rows[1])).rows(), chosen, std::move(table).wide().in_place()},
      {},
      {first_row}};
}

/// A tensor of some dtype, and one of its dimensions. Only the others may be counted.
std::pair<Port, int64_t> sharded_tensor(RandomGenerator& generator) {
  const Shape shape = generator.fixed_or<Shape>({{3, 7, 10007}, {9001, 5, 3}, {1}, {2, 200003}},
                                                {generator.size(9), generator.size(9), generator.size(40)});
  const auto dimension = generator.fixed_or<int64_t>({1, 2, 0, 1}, generator.between(0, 2));
  const auto dtype = generator.fixed_or<m3d_dtype>({M3D_FP64, M3D_BF16, M3D_INT32, M3D_INT64}, 0);
  Port x = generator.integers(shape, 0, dtype != 0 ? 65535 : 256).as(dtype);
  x.batched = dimension != 0;
  return {x, dimension};
}

template <bool Paste>
Case slice(RandomGenerator& generator) {
  auto [global, dimension] = sharded_tensor(generator);
  const int64_t length = generator.between((global.shape[dimension] + 1) / 2, global.shape[dimension]);
  const int64_t first = generator.between(0, global.shape[dimension] - length);
  Port part{.shape = global.shape, .dtype = global.dtype, .batched = global.batched};
  part.shape[dimension] = length;
  if (!Paste)
    return {M3D_OP_SLICE, {global}, {part}, {{"dimension", dimension}, {"first", first}, {"length", length}}};
  part.values = generator.integers(part.shape, 0, part.dtype != 0 ? 65535 : 256).values;
  return {
      M3D_OP_PASTE, {part, std::move(global).in_place()}, {}, {{"dimension", dimension}, {"first", first}}};
}

Case regroup(RandomGenerator& generator) {
  auto [x, dimension] = sharded_tensor(generator);
  x.batched = false;
  return {M3D_OP_REGROUP,
          {x},
          {Port{x.shape}.as(x.dtype)},
          {{"dimension", dimension}, {"parts", generator.between(1, 4)}, {"inverse", generator.option()}}};
}

/// Joins the first two dimensions.
Case reshape(RandomGenerator& generator) {
  Port x = sharded_tensor(generator).first;
  x.batched = false;
  x.shape.resize(3, 1);
  const Shape shape{x.shape[0] * x.shape[1], x.shape[2]};
  return {M3D_OP_RESHAPE,
          {x},
          {Port{shape}.as(x.dtype).may_replace(0)},
          {{"rank", 2}, {"extent0", shape[0]}, {"extent1", shape[1]}}};
}

Case count_targets(RandomGenerator& generator) {
  const Shape shape = generator.fixed_or<Shape>({{3, 1500}}, {generator.size(5), generator.size(50)});
  const Port targets = generator.integers(shape, -3, 3).as(M3D_INT32);
  return {M3D_OP_COUNT_TARGETS,
          {targets},
          {Port{}.as(M3D_INT64)},
          {{"bound", generator.fixed_or<int64_t>({4000}, generator.size(100))}}};
}

Case list_targets(RandomGenerator& generator) {
  const Case counting = count_targets(generator);
  const Port count = generator.outputs_of(counting)[0];
  const Port list = Port{{static_cast<int64_t>(count.values[0])}}.as(M3D_INT32);
  return {M3D_OP_LIST_TARGETS, {counting.inputs[0], count}, {list, list}, counting.attributes};
}

Case first_rows(RandomGenerator& generator) {
  const Shape like{generator.size(9), generator.size(9), 3};
  return {M3D_OP_FIRST_ROWS, {result(like)}, {result({like[0]}).as(M3D_INT32)}};
}

template <bool Gradient>
Case sum_listed(RandomGenerator& generator) {
  const int64_t batch = generator.size(9);
  const int64_t seq = generator.fixed_or<int64_t>({200}, generator.size(9));
  Port rows = Port{}.as(M3D_INT32).rows();
  for (int64_t row = 0; row < batch * seq; ++row) {
    if (generator.coin() || (row + 1 == batch * seq && rows.values.empty()))
      rows.values.push_back(static_cast<double>(row));
  }
  rows.shape = {std::ssize(rows.values)};
  if (Gradient)
    return {M3D_OP_SUM_LISTED_GRAD, {generator.noise({batch}), rows}, {result(rows.shape)}, {{"seq", seq}}};
  return {M3D_OP_SUM_LISTED,
          {generator.noise(rows.shape, over_root(seq)).rows(), rows},
          {Port{{batch}}},
          {{"batch", batch}, {"seq", seq}}};
}

Case divide_samples(RandomGenerator& generator) {
  const int64_t batch = generator.size(99);
  const int64_t parts = generator.size(5);
  return {M3D_OP_DIVIDE_SAMPLES,
          {generator.integers({batch}, 0, 1).as(M3D_FP64),
           generator.integers({batch}, 0, int64_t{1} << 40).as(M3D_INT64)},
          {Port{{batch * parts}}.as(M3D_FP64), Port{{batch * parts}}.as(M3D_INT64)},
          {{"parts", parts}}};
}

Case dropout(RandomGenerator& generator) {
  const Shape x = generator.fixed_or<Shape>({{3, 301, 131}, {2, 4099}, {2, 3, 5, 1}},
                                            {generator.size(4), generator.size(20), generator.size(300)});
  // The least probability drops nothing, and the largest everything.
  const auto probability = generator.fixed_or({0.1, 0.5, 0.25, 1e-6, 1 - 1e-6}, 0.1);
  return {M3D_OP_DROPOUT,
          {generator.noise(x).rows(), sample_indices(generator, x[0])},
          {result(x).may_replace(0)},
          {{"probability", probability},
           {"key", random_key(generator)},
           {"first_row", generator.option() ? generator.size(1 << 23) : 0}}};
}

template <bool Gradient>
Case scale_heads(RandomGenerator& generator) {
  const auto [rows, heads, size] = generator.fixed_or<std::array<int64_t, 3>>(
      {{331, 17, 9}, {2, 1, 1}}, {generator.size(40), generator.size(5), generator.size(130)});
  const Shape x{rows, 1, heads * size};
  const Port output = result(x).may_replace(0);
  if (!Gradient) return {M3D_OP_SCALE_HEADS, {generator.noise(x).rows(), generator.noise({heads})}, {output}};
  return {M3D_OP_SCALE_HEADS_GRAD,
          {generator.noise(x, over_root(rows * size)).rows(), generator.noise(x).rows(),
           generator.noise({heads}), generator.maybe(generator.noise({heads}).wide().in_place())},
          {output}};
}

Case embedding_add(RandomGenerator& generator) {
  Case spec = embedding<false>(generator);
  spec.op = M3D_OP_EMBEDDING_ADD;
  spec.inputs.emplace_back(generator.noise(spec.outputs[0].shape).rows());
  spec.outputs[0].over = 2;
  return spec;
}

Case dropout_add(RandomGenerator& generator) {
  Case spec = dropout(generator);
  spec.op = M3D_OP_DROPOUT_ADD;
  spec.inputs.emplace_back(generator.noise(spec.outputs[0].shape).rows());
  return spec;
}

}  // namespace

std::vector<Family> row_families() {
  return {
      {"add", add},
      {"full", full},
      {"clear", clear},
      {"accumulate", accumulate},
      {"sum", sum},
      {.name = "clip_scale", .make = clip_scale, .provider = "reference"},
      {"convert", convert},
      {"assign", assign},
      {.name = "count_targets", .make = count_targets, .provider = "reference"},
      {.name = "list_targets", .make = list_targets, .provider = "reference"},
      {.name = "first_rows", .make = first_rows, .provider = "reference"},
      {"slice", slice<false>},
      {"paste", slice<true>},
      {"regroup", regroup},
      {"reshape", reshape},
      {.name = "sum_listed", .make = sum_listed<false>, .provider = "reference", .fp32_only = true},
      {.name = "sum_listed_grad", .make = sum_listed<true>, .provider = "reference", .fp32_only = true},
      {.name = "divide_samples", .make = divide_samples, .provider = "reference"},
      {"dropout", dropout},
      {"scale_heads", scale_heads<false>},
      {"scale_heads_grad", scale_heads<true>},
      {"embedding", embedding<false>},
      {"embedding_grad", embedding<true>},
      {.name = "embedding_add", .make = embedding_add, .fused = true},
      {.name = "dropout_add", .make = dropout_add, .fused = true},
  };
}

}  // namespace m3d::conformance
