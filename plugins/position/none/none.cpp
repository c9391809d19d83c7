// No position encoding (NoPE).
#include <m3d/position.hpp>

namespace {

struct None {
  static m3d::Value build(const m3d::Graph& /*graph*/, m3d_position_site /*site*/, m3d::Value x,
                          m3d::Value /*positions*/) {
    return x;
  }
};

}  // namespace

M3D_POSITION("none", None);
