// The default for the slot `linear`: y = x W' + b, column-parallel, row-parallel or replicated.
#include <m3d/layer.hpp>

namespace {

class Linear {
 public:
  explicit Linear(const m3d::Context& context) : fp8_(takes_fp8(context)) {
    const int64_t outputs = context["outputs"].integer();
    const std::string split = context["split"].text();
    const m3d::Split sharding{split == "inputs" ? 1 : 0, split.empty() ? 0 : context["granule"].integer()};
    weight_ = {context,
               "weight",
               M3D_ROLE_MATRIX,
               {outputs, context["inputs"].integer()},
               m3d::normal(context["deviation"].number()),
               sharding};
    if (context["has_bias"].boolean())
      bias_ = {context, "bias", M3D_ROLE_BIAS, {outputs}, {}, split == "outputs" ? sharding : m3d::Split()};
  }

  m3d::Value build(const m3d::Graph& graph, m3d::Value x) const {
    // The rows past a count hold garbage, which would decide the scale.
    return graph.apply(M3D_OP_LINEAR, {x, weight_(graph), bias_(graph)},
                       {{"fp8", fp8_ && x.type().count == 0}});
  }

 private:
  /// The tensor cores take fp8 only in multiples of 16, and a shard in multiples of 8. Other layers,
  /// such as a classifier's, stay in bf16.
  static bool takes_fp8(const m3d::Context& context) {
    const m3d::Option precision = context.setting("run.precision");
    const auto suits = [&](const char* side) {
      const int64_t parts =
          context["split"].text() == side ? context.setting("parallel.tensor").integer_or(1) : 1;
      return context[side].integer() % 16 == 0 && context[side].integer() % (8 * parts) == 0;
    };
    return precision && precision.text() == "fp8" && suits("inputs") && suits("outputs");
  }

  bool fp8_;
  m3d::Parameter weight_;
  m3d::Parameter bias_;
};

}  // namespace

M3D_LAYER("linear", Linear);
