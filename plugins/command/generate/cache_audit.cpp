// Decides, op by op, whether a model can use a KV cache.
#include "cache_audit.hpp"

#include <m3d/tokenwise.h>

namespace m3d::generate {
namespace {

bool treats_each_token_alone(const Node& node) {
  constexpr std::array<std::string_view, 9> always{M3D_OP_ADD,     M3D_OP_FULL,        M3D_OP_CONVERT,
                                                   M3D_OP_LINEAR,  M3D_OP_NORM,        M3D_OP_ROTATE,
                                                   M3D_OP_DROPOUT, M3D_OP_SCALE_HEADS, M3D_OP_ACTIVATION};
  const std::string_view op = node.op();
  // Activations are [batch, seq, ...].
  if (op == M3D_OP_EMBEDDING) return node.type(0).rank == 2;
  if (op == M3D_OP_SLICE || op == M3D_OP_PASTE) return node.attributes().integer("dimension") >= 2;
  return std::ranges::find(always, op) != always.end();
}

}  // namespace

CacheAudit::CacheAudit(const Context& context, const Graph& graph)
    : context_(context),
      real_(graph.raw()),
      cached_(graph.at(M3D_CACHED).id()),
      proxy_{.size = sizeof(m3d_graph),
             .host = this,
             .mode = real_->mode,
             .dtype = real_->dtype,
             .type = pass_on<&m3d_graph::type>,
             .state = pass_on<&m3d_graph::state>,
             .find = pass_on<&m3d_graph::find>,
             .loss = pass_on<&m3d_graph::loss>} {
  proxy_.apply = [](const m3d_graph* proxy, const m3d_node* node, const m3d_node** added,
                    const m3d_sink* sink) {
    return guard(sink, [&] {
      CacheAudit& audit = of(proxy);
      call(audit.real_->apply, audit.real_, node, added);
      audit.inspect(**added);
    });
  };
  proxy_.parameter = [](const m3d_graph* proxy, m3d_parameter_id id) noexcept {
    return *of(proxy).parameters_.insert(pass_on<&m3d_graph::parameter, m3d_value>(proxy, id)).first;
  };
  proxy_.publish = [](const m3d_graph* proxy, const char* name, m3d_value value, const m3d_sink* sink) {
    CacheAudit& audit = of(proxy);
    if (std::string_view(name) == M3D_TOKENWISE && !audit.scopes_.empty() && audit.scopes_.back().safe_before)
      audit.problem_.clear();
    return audit.real_->publish(audit.real_, name, value, sink);
  };
  proxy_.enter = [](const m3d_graph* proxy, const char* path, uint32_t flags, const m3d_sink* sink) {
    return guard(sink, [&] {
      CacheAudit& audit = of(proxy);
      call(audit.real_->enter, audit.real_, path, flags);
      audit.scopes_.push_back({path, audit.problem_.empty()});
    });
  };
  proxy_.leave = [](const m3d_graph* proxy) {
    CacheAudit& audit = of(proxy);
    audit.real_->leave(audit.real_);
    if (!audit.scopes_.empty()) audit.scopes_.pop_back();
  };
}

bool CacheAudit::splits_by_token(const m3d_node& node) const {
  const m3d_instance instance = context_.create_named(M3D_OP_KIND, node.op);
  const auto& op = *static_cast<const m3d_op*>(instance.table);
  // With `share`, a part may depend on where it starts, or on the other parts.
  if (op.split == nullptr || op.share != nullptr || node.output_count == 0) return false;
  if (Node(real_, &node).output(0).type().rank < 3) return false;
  struct Search {
    const m3d_node& node;
    const std::set<m3d_value>& parameters;
    bool found = false;
  } search{node, parameters_};
  const m3d_splits splits{
      sizeof(m3d_splits), &search, 2,
      [](const m3d_splits* self, const m3d_placement* inputs, const m3d_placement* outputs) {
        auto& [of, parameters, found] = *static_cast<Search*>(self->host);
        bool fits = std::count(outputs, outputs + of.output_count, 1) == of.output_count;
        for (uint32_t i = 0; i < of.input_count; ++i) {
          if (of.inputs[i] != 0)
            fits = fits && inputs[i] == (parameters.contains(of.inputs[i]) ? M3D_WHOLE : 1);
        }
        found = found || fits;
      }};
  call(op.split, instance.self, real_, &node, &splits);
  return search.found;
}

void CacheAudit::inspect(const m3d_node& added) {
  const Node node(real_, &added);
  if (!problem_.empty() || treats_each_token_alone(node)) return;
  for (uint32_t i = 0; i < node.input_count(); ++i) {
    if (node.input(i).id() == cached_) return;
  }
  if (splits_by_token(added)) return;
  problem_ = concat("the op \"", node.op(), "\" in ",
                    scopes_.empty() || scopes_.back().path.empty() ? "the model" : scopes_.back().path,
                    " may need earlier tokens, and keeps no cache");
}

}  // namespace m3d::generate
