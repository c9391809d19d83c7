// The weights in a Hugging Face folder.
#pragma once

#include "common/weights/family.hpp"

namespace m3d::weights {

/// The names that links give to a model's tensors: with the prefix, and in today's spelling.
class TensorNames {
 public:
  explicit TensorNames(const HubModel& source);

  /// For a name in a file.
  std::string linked(std::string stored) const;
  /// Of the tensor that holds a parameter.
  const std::string& of(const std::string& path) const { return by_path_.at(path); }
  /// A link to the tensor, or null.
  const Link* link_to(const std::string& name) const;

 private:
  std::string prefix_;
  std::map<std::string, std::string> by_path_;
  std::map<std::string, Link> links_;
};

/// The tensors of model.safetensors or its shards, without the buffers that follow from the config.
Tensors stored_weights(const std::filesystem::path& folder, Shards& shards);

/// Gives each tensor the name that links use.
Tensors with_linked_names(const Tensors& stored, const TensorNames& names);

/// Leaves a tied weight once, as the token embedding. As in Transformers, two matrices that differ are not
/// tied, whatever the config says: this then unties `source`.
void settle_tie(Tensors& tensors, const TensorNames& names, HubModel& source);

/// Reads the link's parameter from its row-major index `first` on. `tensor` has the link's shape.
void read_linked(const Link& link, const StoredTensor& tensor, int64_t first, std::span<double> values);

}  // namespace m3d::weights
