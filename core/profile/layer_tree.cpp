#include "core/profile/layer_tree.hpp"

namespace m3d::core {
namespace {

std::string_view parent_of(std::string_view path) {
  const std::size_t dot = path.rfind('.');
  return path.substr(0, dot == std::string_view::npos ? 0 : dot);
}

}  // namespace

LayerTree::LayerTree(const Graph& training, int64_t micro_batch, int64_t batch) {
  layer_at("");
  for (const Node* node : training.order()) {
    if (node->origin.phase == Phase::recompute) continue;
    for (Layer* layer = &layer_at(node->origin.path); layer != nullptr; layer = layer->parent)
      layer->profile.flops += node->flops;
  }
  for (auto& [path, layer] : layers_)
    layer.profile.flops = layer.profile.flops / static_cast<double>(micro_batch) * static_cast<double>(batch);
  for (const Parameter& parameter : training.store().parameters().all()) {
    if (parameter.constant()) continue;
    for (Layer* layer = &owner_of(parameter.path); layer != nullptr; layer = layer->parent)
      layer->profile.parameters += parameter.elements();
  }
}

LayerTree::Layer& LayerTree::layer_at(std::string_view path) {
  if (const auto known = layers_.find(path); known != layers_.end()) return known->second;
  auto& [kept, layer] = *layers_.try_emplace(std::string(path)).first;
  layer.profile.path = kept.c_str();
  if (path.empty()) return layer;
  layer.parent = &layer_at(parent_of(path));
  layer.parent->children.push_back(&layer);
  layer.profile.depth = layer.parent->profile.depth + 1;
  return layer;
}

LayerTree::Layer& LayerTree::owner_of(std::string_view path) {
  while (!layers_.contains(path) && !parent_of(path).empty()) path = parent_of(path);
  return layer_at(path);
}

void LayerTree::add_times(const m3d_rank_profile& rank, int ranks) {
  for (const m3d_span& total : std::span(rank.totals, rank.total_count)) {
    if (total.phase > M3D_PHASE_UPDATE) continue;
    for (Layer* layer = &owner_of(total.path); layer != nullptr; layer = layer->parent)
      layer->profile.seconds[total.phase] += total.seconds / ranks;
  }
}

std::vector<m3d_layer_profile> LayerTree::flattened() const {
  std::vector<m3d_layer_profile> all;
  for (std::vector<const Layer*> pending{&layers_.at("")}; !pending.empty();) {
    const Layer* layer = pending.back();
    pending.pop_back();
    all.push_back(layer->profile);
    pending.insert(pending.end(), layer->children.rbegin(), layer->children.rend());
  }
  return all;
}

}  // namespace m3d::core
