// A model's layers, with their parameters, FLOPs and time.
#pragma once

#include <m3d/profiler.h>

#include "core/graph/graph.hpp"

namespace m3d::core {

class LayerTree {
 public:
  /// `training` is the whole model's graph for a micro-batch, so the counts depend on no layout.
  LayerTree(const Graph& training, int64_t micro_batch, int64_t batch);

  /// Adds a rank's part of the mean over so many.
  void add_times(const m3d_rank_profile& rank, int ranks);
  /// See m3d_profile::layers. The paths live as long as the tree.
  std::vector<m3d_layer_profile> flattened() const;

 private:
  struct Layer {
    m3d_layer_profile profile{};
    Layer* parent = nullptr;
    std::vector<const Layer*> children;
  };

  /// It is added if it is new, with any above it.
  Layer& layer_at(std::string_view path);
  /// The deepest layer that the path lies in. What lies in none gets a layer below the model.
  Layer& owner_of(std::string_view path);

  std::map<std::string, Layer, std::less<>> layers_;
};

}  // namespace m3d::core
