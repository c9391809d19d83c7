// The weights in a Hugging Face folder.
#pragma once

#include <m3d/support/io/file.hpp>

#include "families/family.hpp"

namespace m3d::huggingface {

using io::has_file;

/// The safetensors files of one folder, which are mapped when they are first needed and stay so.
class Shards {
 public:
  explicit Shards(std::filesystem::path folder) : folder_(std::move(folder)) {}

  const Tensors& all_in(const std::string& file);
  /// The tensor `name`, from the file that an index's `weight_map` gives for it.
  const StoredTensor& find(Object& weight_map, const std::string& name);

 private:
  std::filesystem::path folder_;
  std::vector<io::MappedFile> files_;
  std::map<std::string, Tensors> contents_;
};

/// The canonical names of a model's tensors: with the base model's prefix, and with "weight" for "gamma".
class TensorNames {
 public:
  explicit TensorNames(const HubModel& source);

  /// For a name in a file.
  std::string canonical(std::string stored) const;
  /// Of the tensor that holds a parameter.
  const std::string& of(const std::string& path) const { return by_path_.at(path); }
  /// A mapping of the tensor, or null.
  const Mapping* mapping_of(const std::string& name) const;

 private:
  std::string prefix_;
  std::map<std::string, std::string> by_path_;
  std::map<std::string, Mapping> mappings_;
};

/// The tensors of model.safetensors or its shards, without the buffers that follow from the config.
Tensors stored_weights(const std::filesystem::path& folder, Shards& shards);

/// Gives each tensor its canonical name.
Tensors with_canonical_names(const Tensors& stored, const TensorNames& names);

/// Leaves a tied weight once, as the token embedding. As in Transformers, two matrices that differ are not
/// tied, whatever the config says: this then unties `source`.
void resolve_tied_embeddings(Tensors& tensors, const TensorNames& names, HubModel& source);

/// Reads the mapping's parameter from its row-major index `first` on. `tensor` has the mapping's shape.
void read_parameter(const Mapping& mapping, const StoredTensor& tensor, int64_t first,
                    std::span<double> values);

}  // namespace m3d::huggingface
