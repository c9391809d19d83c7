#include "core/distributed/transfers.hpp"

namespace m3d::core {

void Transfers::add(m3d_transfer_kind kind, m3d_value from, m3d_value to, std::vector<int64_t> bounds) {
  const auto port = static_cast<uint32_t>(node_.inputs.size());
  node_.inputs.insert(node_.inputs.end(), {from, to});
  node_.updated.push_back(port + 1);
  node_.transfers.push_back({kind, port, port + 1, false, std::move(bounds)});
  bytes_ += bytes_of(graph_[from].type);
}

m3d_value Transfers::add(m3d_transfer_kind kind, m3d_value from, const m3d_type& to,
                         std::vector<int64_t> bounds) {
  const auto port = static_cast<uint32_t>(node_.inputs.size());
  node_.transfers.push_back(
      {kind, port, static_cast<uint32_t>(node_.outputs.size()), true, std::move(bounds)});
  node_.inputs.push_back(from);
  node_.may_overwrite.push_back(kind == M3D_ALL_REDUCE ? port : M3D_NO_INPUT);
  bytes_ += bytes_of(graph_[from].type);
  return node_.outputs.emplace_back(graph_.add_value({to}));
}

Node* Transfers::finish() {
  if (node_.transfers.empty()) return nullptr;
  constexpr std::array names{"all_reduce", "reduce_scatter", "reduce_scatter", "all_gather"};
  node_.raw.op = names.at(node_.transfers.front().kind);
  bytes_ = 0;
  return &graph_.add_own(std::exchange(node_, {.action = Action::exchange, .group = node_.group}));
}

std::vector<int64_t> bounds_of(const m3d_type& type, m3d_placement dimension, int64_t parts) {
  const int64_t length = type.shape[dimension];
  std::vector<int64_t> bounds;
  for (int64_t part = 0; part <= parts; ++part)
    bounds.push_back(part_of(length, parts, part).first * (elements_of(type) / length));
  return bounds;
}

}  // namespace m3d::core
