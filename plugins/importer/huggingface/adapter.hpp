// A LoRA adapter as PEFT saves it. It is merged into the weights as they are read.
#pragma once

#include "adapter_config.hpp"
#include "families/folder.hpp"

namespace m3d::huggingface {

/// What an adapter adds to one matrix: `scale` B A, or its transpose for an embedding.
struct LoraFactors {
  const StoredTensor* a = nullptr;
  const StoredTensor* b = nullptr;
  bool of_embedding = false;
  std::string module;  ///< As PEFT names it.
  double scale = 0;
};

/// The factors in memory.
class LoraProduct {
 public:
  explicit LoraProduct(const LoraFactors& factors);

  /// Adds to the mapping's parameter, from its row-major index `first` on.
  void add(const Mapping& mapping, int64_t first, std::span<double> values) const;

 private:
  double scale_;
  int64_t rank_;
  std::vector<double> left_;   // [rows, rank]
  std::vector<double> right_;  // [rank, columns]
};

class Adapter {
 public:
  /// Reads the config only.
  explicit Adapter(const std::filesystem::path& folder) : folder_(folder), config_(folder), shards_(folder) {}

  const AdapterConfig& config() const { return config_; }
  /// Replaces the tensors of which the adapter holds a full copy, and returns the factors by their tensor's
  /// name. It unties or resizes the embeddings of `source` if the adapter does.
  std::map<std::string, LoraFactors> apply(Tensors& tensors, const TensorNames& names, HubModel& source);

 private:
  struct Changes {
    Tensors replaced;
    std::map<std::string, LoraFactors> factors;
  };

  Changes read_changes(const TensorNames& names);
  void check(const std::string& name, LoraFactors& factors, const Tensors& tensors,
             const TensorNames& names) const;
  bool share_changes(Changes& changes, const std::string& input, const std::string& output) const;

  std::filesystem::path folder_;
  AdapterConfig config_;
  Shards shards_;
};

}  // namespace m3d::huggingface
