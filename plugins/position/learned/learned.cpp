// Learned absolute position embeddings.
#include <m3d/position.hpp>

namespace {

class Learned {
 public:
  explicit Learned(const m3d::Context& context) {
    if (!context["at_embedding"].boolean()) return;
    table_ = {context,
              "weight",
              M3D_ROLE_EMBEDDING,
              {context["max_positions"].integer(), context["hidden"].integer()},
              m3d::normal(context["init_std"].number())};
  }

  m3d::Value build(const m3d::Graph& graph, m3d_position_site site, m3d::Value x,
                   m3d::Value positions) const {
    return site == M3D_SITE_EMBEDDING ? x + graph.apply(M3D_OP_EMBEDDING, {table_(graph), positions}) : x;
  }

 private:
  m3d::Parameter table_;
};

}  // namespace

M3D_POSITION("learned", Learned);
