// Finds out whether a model can generate with a KV cache, which gives it only the new tokens.
#pragma once

#include <m3d/cache.h>

#include <m3d/op.hpp>
#include <set>

namespace m3d::generate {

/// A proxy of the graph that inspects each op that the model adds. An op is safe with a KV cache if it is
/// known or offers to treat each token alone, if it takes M3D_CACHED, or if its layer promises
/// M3D_TOKENWISE. Any other may need the earlier tokens, and without them would give wrong text and no error.
class CacheAudit {
 public:
  CacheAudit(const Context& context, const Graph& graph);
  CacheAudit(const CacheAudit&) = delete;
  CacheAudit& operator=(const CacheAudit&) = delete;

  /// The graph to build the model in. Its values have the same ids in the real one.
  Graph graph() { return Graph(&proxy_); }
  /// Names the first op that is not safe. Empty if all are.
  const std::string& problem() const { return problem_; }

 private:
  struct Scope {
    std::string path;
    bool safe_before;  ///< No op before this scope was unsafe.
  };

  static CacheAudit& of(const m3d_graph* proxy) { return *static_cast<CacheAudit*>(proxy->host); }
  template <auto Member, class Result, class... Arguments>
  static Result pass_on(const m3d_graph* proxy, Arguments... arguments) {
    const m3d_graph* real = of(proxy).real_;
    return (real->*Member)(real, arguments...);
  }
  void inspect(const m3d_node& added);
  /// Whether the op can be sharded along the sequence, with only its parameters replicated.
  bool splits_by_token(const m3d_node& node) const;

  Context context_;
  const m3d_graph* real_;
  m3d_value cached_;
  m3d_graph proxy_;
  std::vector<Scope> scopes_;
  std::set<m3d_value> parameters_;
  std::string problem_;
};

}  // namespace m3d::generate
