// Attention with linear biases (Press, Smith and Lewis, 2021).
#include <m3d/position.hpp>

namespace {

/// A power of two n of heads has the slopes 2^(-8/n), 2^(-16/n), ..., 2^-8. Further heads take the
/// slopes that 2n heads would have between those.
double slope(int64_t head, int64_t heads) {
  const auto n = static_cast<double>(std::bit_floor(static_cast<uint64_t>(heads)));
  const auto h = static_cast<double>(head);
  return std::exp2(-8 * (h < n ? h + 1 : h - n + 0.5) / n);
}

class Alibi {
 public:
  explicit Alibi(const m3d::Context& context) {
    const int64_t heads = context["heads"].integer();
    // All layers share one table.
    slopes_ = {context,
               ".alibi_slopes",
               M3D_ROLE_CONSTANT,
               {heads},
               m3d::by_index([heads](int64_t head) { return slope(head, heads); }),
               {0, 1}};
  }

  m3d::Value build(const m3d::Graph& graph, m3d_position_site site, m3d::Value x,
                   m3d::Value /*positions*/) const {
    return site == M3D_SITE_SCORES ? slopes_(graph) : x;
  }

 private:
  m3d::Parameter slopes_;
};

}  // namespace

M3D_POSITION("alibi", Alibi);
