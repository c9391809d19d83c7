// Attention, its gradient and its cache.

#include <m3d/cache.h>

#include "tools/check/conformance/families/families.hpp"

namespace m3d::conformance {
namespace {

/// Runs of one id, as packed documents have. Ids come back, and are in no order.
Port segments(RandomGenerator& generator, int64_t batch, int64_t seq) {
  Port port = Port{{batch, seq}}.as(M3D_INT32).rows();
  const int64_t longest = generator.between(0, 3) == 0 ? 3 : 150;
  while (std::ssize(port.values) < batch * seq) {
    port.values.insert(port.values.end(), generator.between(1, longest),
                       static_cast<double>(generator.between(-2, 5)));
  }
  port.values.resize(batch * seq);
  return port;
}

/// With `Extreme`, scores are whole numbers in the thousands, which fp32 holds exactly.
template <bool Extreme>
Case attention(RandomGenerator& generator) {
  // Batch, length, kv heads, heads in a group, and head size. With three threads, one or four kv heads
  // in all take the split backward pass.
  const auto [batch, seq, kv_heads, group, size] = generator.fixed_or<std::array<int64_t, 5>>(
      {{1, 523, 1, 2, 9},
       {2, 261, 2, 1, 5},
       {1, 128, 1, 1, 64},
       {1, 1, 1, 1, 1},
       {3, 257, 2, 2, 3},
       {1, 20, 1, 1, 131}},
      {generator.size(2), generator.size(100), generator.size(2), generator.size(3), generator.size(50)});
  const Shape q{batch, seq, kv_heads * group * size};
  const Shape kv{batch, seq, kv_heads * size};
  // With extreme scores, whole slopes keep the scores exact.
  const Shape heads{kv_heads * group};
  const Port slopes = (Extreme ? generator.integers(heads, 0, 2) : generator.noise(heads, 0.02, 0.04)).wide();
  const bool drops = generator.option();
  return {M3D_OP_ATTENTION,
          {(Extreme ? generator.integers(q, -2, 2) : generator.noise(q)).rows(),
           (Extreme ? generator.integers(kv, -2, 2) : generator.noise(kv)).rows().placed(Place::beside),
           generator.noise(kv).rows().placed(Place::beside), generator.maybe(segments(generator, batch, seq)),
           drops ? std::optional(sample_indices(generator, batch)) : std::nullopt, generator.maybe(slopes)},
          {result(q), result({batch, kv_heads * group, seq}).wide()},
          {{"head_size", size},
           {"scale", Extreme ? 256 : over_root(size)},
           {"causal", generator.option()},
           {"dropout", drops ? 0.2 : 0.0},
           {"key", random_key(generator)},
           {"first_head", generator.option() ? generator.size(1 << 15) : 0}},
          fp32_tolerance,
          4};
}

/// Some samples start at 0, and some run past the end of the cache.
Case cached_attention(RandomGenerator& generator) {
  const auto [batch, seq, capacity, kv_heads, group, size] =
      generator.fixed_or<std::array<int64_t, 6>>({{2, 3, 400, 1, 2, 64},
                                                  {1, 1, 1, 1, 1, 1},
                                                  {1, 27, 150, 1, 1, 131},
                                                  {3, 1, 300, 2, 3, 16},
                                                  {1, 1, 1100, 1, 2, 8}},
                                                 {generator.size(2), generator.size(14), generator.size(60),
                                                  generator.size(2), generator.size(2), generator.size(50)});
  const Shape q{batch, seq, kv_heads * group * size};
  const Shape kv{batch, seq, kv_heads * size};
  const Shape cache{batch, kv_heads, capacity, size};
  Port cached = generator.integers({batch, 1}, -1, capacity + 1).as(M3D_INT32);
  cached.values[0] = generator.fixed_or<double>({290, 0, 127, 299, 700, 0}, cached.values[0]);
  return {M3D_OP_CACHED_ATTENTION,
          {generator.noise(q), generator.noise(kv), generator.noise(kv), cached,
           generator.noise(cache).in_place(), generator.noise(cache).in_place(),
           generator.maybe(generator.noise({kv_heads * group}, 0.02, 0.04).wide())},
          {Port{q}},
          {{"head_size", size}, {"scale", over_root(size)}}};
}

/// What vendors' fused kernels take: heads of a multiple of 8, and no mask but the causal one.
Case plain_attention(RandomGenerator& generator) {
  const auto [batch, seq, kv_heads, group, size] = generator.fixed_or<std::array<int64_t, 5>>(
      {{2, 128, 2, 1, 64}, {1, 200, 1, 2, 128}, {2, 384, 1, 2, 64}, {1, 256, 2, 2, 128}},
      {generator.size(2), 1 + generator.size(70), generator.size(2), generator.size(3),
       8 * generator.size(8)});
  const Shape q{batch, seq, kv_heads * group * size};
  const Shape kv{batch, seq, kv_heads * size};
  return {M3D_OP_ATTENTION,
          {generator.noise(q).rows(), generator.noise(kv).rows().placed(Place::beside),
           generator.noise(kv).rows().placed(Place::beside), std::nullopt, std::nullopt, std::nullopt},
          {result(q), result({batch, kv_heads * group, seq}).wide()},
          {{"head_size", size},
           {"scale", over_root(size)},
           {"causal", generator.fixed_or<bool>({true, false, true, true}, generator.coin())}},
          fp32_tolerance,
          4};
}

/// Plain heads with packed documents, ALiBi or both.
template <bool Segments, bool Slopes>
Case masked_attention(RandomGenerator& generator) {
  Case spec = plain_attention(generator);
  const Shape lse = spec.outputs[1].shape;
  if (Slopes) spec.inputs[5] = generator.noise({lse[1]}, 0.02, 0.04).wide();
  if (Segments) spec.inputs[3] = segments(generator, lse[0], lse[2]);
  return spec;
}

Case any_masked_attention(RandomGenerator& generator) {
  if (generator.option()) return masked_attention<true, true>(generator);
  return generator.coin() ? masked_attention<true, false>(generator)
                          : masked_attention<false, true>(generator);
}

Case gradient_of_attention(const RandomGenerator& generator, const Case& forward, const Port& dy) {
  const std::vector<Port> outputs = generator.outputs_of(forward);
  const Shape q = forward.inputs[0]->shape;
  const Shape kv = forward.inputs[1]->shape;
  return {M3D_OP_ATTENTION_GRAD,
          {dy, forward.inputs[0], forward.inputs[1], forward.inputs[2], outputs[0], outputs[1],
           forward.inputs[3], forward.inputs[4], forward.inputs[5]},
          // Each has a stride of its own, so that no kernel passes with another's.
          {result(q).within(8), result(kv).within(16), result(kv).within(24)},
          forward.attributes,
          fp32_tolerance,
          8};
}

template <bool Extreme, Make Forward = attention<Extreme>>
Case attention_grad(RandomGenerator& generator) {
  const Case forward = Forward(generator);
  // The gradients of q and k grow with the scale, so dy shrinks.
  return gradient_of_attention(generator, forward,
                               generator.noise(forward.inputs[0]->shape, Extreme ? 1.0 / 2048 : 1).rows());
}

/// Plain heads in samples that end in padding, on which no loss depends.
Case padded_attention_grad(RandomGenerator& generator) {
  Case forward = plain_attention(generator);
  const Shape q = forward.inputs[0]->shape;
  Port& segments = forward.inputs[3].emplace(Port{{q[0], q[1]}}.as(M3D_INT32).rows());
  Port dy = generator.noise(q).rows();
  for (int64_t sample = 0; sample < q[0]; ++sample) {
    const int64_t length = generator.between(1, sample == 0 ? q[1] / 2 : q[1]);
    segments.values.resize(sample * q[1] + length, 0);
    segments.values.resize((sample + 1) * q[1], 1);
    std::fill_n(dy.values.begin() + (sample * q[1] + length) * q[2], (q[1] - length) * q[2], 0);
  }
  forward.attributes.emplace_back("padded", true);
  return gradient_of_attention(generator, forward, dy);
}

}  // namespace

std::vector<Family> attention_families() {
  const auto plain = [](const char* name, Make make, int gpu_sized = 4) {
    return Family{.name = name, .make = make, .cases = 6, .gpu_sized = gpu_sized};
  };
  return {
      {"attention", attention<false>},
      {"attention_grad", attention_grad<false>},
      plain("attention_of_plain_heads", plain_attention),
      plain("attention_of_masked_plain_heads", any_masked_attention),
      plain("attention_grad_of_plain_heads", attention_grad<false, plain_attention>),
      plain("attention_grad_of_packed_plain_heads", attention_grad<false, masked_attention<true, false>>),
      plain("attention_grad_of_sloped_plain_heads", attention_grad<false, masked_attention<false, true>>),
      plain("attention_grad_of_masked_plain_heads", attention_grad<false, masked_attention<true, true>>, 0),
      plain("attention_grad_of_padded_plain_heads", padded_attention_grad),
      extreme("attention_of_extreme_scores", attention<true>),
      extreme("attention_grad_of_extreme_scores", attention_grad<true>),
      {"cached_attention", cached_attention},
  };
}

}  // namespace m3d::conformance
