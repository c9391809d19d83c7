#include <m3d/activation.hpp>
#include <m3d/layer.hpp>

/// Dynamic tanh (Zhu and others, 2025): gain * tanh(alpha * x), in place of a norm. It has no bias.
/// m3d/ops.h specifies the ops that a graph can apply. m3d derives the gradients.
struct Normalizer {
  explicit Normalizer(const m3d::Context& context)
      : alpha(context, "alpha", M3D_ROLE_GAIN, {1},
              m3d::by_index([start = context["alpha"].number()](int64_t /*index*/) { return start; })),
        gain(context, "gain", M3D_ROLE_GAIN, {context["width"].integer()}, m3d::ones()),
        tanh(context, "tanh") {}

  m3d::Value build(const m3d::Graph& graph, m3d::Value x) const {  // x: [..., width]
    // The op divides a row into as many heads as it gets factors: first one, and then one for each channel.
    const m3d::Value scaled = graph.apply(M3D_OP_SCALE_HEADS, {x, alpha(graph)});
    return graph.apply(M3D_OP_SCALE_HEADS, {tanh(graph, scaled), gain(graph)});
  }

  m3d::Parameter alpha, gain;
  m3d::Activation tanh;
};

M3D_NORMALIZER("@NAME@", Normalizer);
