// Sinusoidal position encoding (Vaswani and others, 2017).
#include <m3d/position.hpp>

namespace {

/// [positions, width]: sines in the even channels, and cosines in the odd ones.
m3d::Initializer waves(int64_t width, double base, double scale) {
  return m3d::by_index([=](int64_t index) {
    const int64_t position = index / width;
    const int64_t channel = index % width;
    const double exponent = static_cast<double>(channel - channel % 2) / static_cast<double>(width);
    const double angle = static_cast<double>(position) * std::pow(base, -exponent);
    return scale * (channel % 2 == 0 ? std::sin(angle) : std::cos(angle));
  });
}

class Sinusoidal {
 public:
  explicit Sinusoidal(const m3d::Context& context) {
    if (!context["at_embedding"].boolean()) return;
    const int64_t hidden = context["hidden"].integer();
    table_ = {context,
              "table",
              M3D_ROLE_CONSTANT,
              {context["max_positions"].integer(), hidden},
              waves(hidden, context["base"].number(), context["scale"].number())};
  }

  m3d::Value build(const m3d::Graph& graph, m3d_position_site site, m3d::Value x,
                   m3d::Value positions) const {
    if (site != M3D_SITE_EMBEDDING) return x;
    const m3d::Value encoded = graph.apply(M3D_OP_EMBEDDING, {table_(graph), positions});
    if (encoded.type().dtype == graph.dtype()) return x + encoded;
    // Constant tables stay fp32 in a 16-bit graph.
    return x + graph.apply(M3D_OP_CONVERT, {encoded}, {{"dtype", graph.dtype()}});
  }

 private:
  m3d::Parameter table_;
};

}  // namespace

M3D_POSITION("sinusoidal", Sinusoidal);
