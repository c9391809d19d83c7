// Work that an update rule can do while it has an element in registers. See m3d/update_rule.hpp.
//
// Each asks for the same op with one more attribute. Only an update rule's kernel lists that, so other ops
// stay unfused.

#include <m3d/fusion.hpp>
#include <m3d/rule.hpp>

namespace m3d::fusions {
namespace {

/// Whether the second node has this op, and works on that input of what may be a rule.
bool follows_rule(const Pair& pair, std::string_view op, uint32_t port) {
  return pair.graph().raw()->mode == M3D_MODE_UPDATE && pair.second.op() == op &&
         pair.first.input(detail::scale_port) && pair.first.input(port).id() == pair.second.input(0).id();
}

Fused extended(const Pair& pair, const char* attribute, Value last_input = {}) {
  if (pair.first.attributes().boolean(attribute)) return {};
  std::vector<Value> inputs(pair.first.input_count() + 1, last_input);
  for (uint32_t port = 0; port < pair.first.input_count(); ++port) inputs[port] = pair.first.input(port);
  std::vector<m3d_attribute> attributes{Attribute(attribute, true)};
  std::ranges::copy(pair.first.attributes().all(), std::back_inserter(attributes));
  return {.first = pair.graph().apply_all(pair.first.op(), inputs, {attributes.data(), attributes.size()})};
}

struct UpdateClear {
  static Fused fuse(const Pair& pair) {
    if (!follows_rule(pair, M3D_OP_CLEAR, detail::gradient_port)) return {};
    return extended(pair, detail::clears_gradient);
  }
};

struct UpdateCopy {
  static Fused fuse(const Pair& pair) {
    if (!follows_rule(pair, M3D_OP_ASSIGN, detail::weight_port)) return {};
    return extended(pair, detail::copies_weight, pair.second.input(1));
  }
};

}  // namespace

M3D_FUSION("update_clear", UpdateClear);
M3D_FUSION("update_copy", UpdateCopy);

}  // namespace m3d::fusions
