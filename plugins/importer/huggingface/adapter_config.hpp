// PEFT's adapter_config.json.
#pragma once

#include <functional>

#include "families/family.hpp"

namespace m3d::huggingface {

class AdapterConfig {
 public:
  static constexpr const char* file_name = "adapter_config.json";

  /// Refuses by name whatever is not plain LoRA.
  explicit AdapterConfig(const std::filesystem::path& folder);

  const std::string& file() const { return file_; }
  /// A folder or a hub name. It may be empty.
  const std::string& base() const { return base_; }
  /// Of the base on the hub. It may be empty.
  const std::string& revision() const { return revision_; }
  int64_t rank(const std::string& module) const { return static_cast<int64_t>(ranks_.of(module)); }
  double scale(const std::string& module) const;
  /// True if the tensor is of `modules_to_save`: a copy, which is tied to nothing.
  bool trains_copy_of(const std::string& tensor) const;
  /// True if tied embeddings share all that the adapter does to them.
  bool keeps_tie() const { return keeps_tie_; }

 private:
  /// A number that patterns override for some modules. The first that matches counts.
  struct ByModule {
    double of(const std::string& module) const;

    double usual = 0;
    std::vector<std::pair<std::function<bool(const std::string&)>, double>> patterns;
  };

  ByModule read_by_module(Object& config, const char* key, const char* patterns_key) const;

  std::string file_;
  std::string base_;
  std::string revision_;
  ByModule ranks_;
  ByModule alphas_;
  bool rank_stabilized_ = false;
  bool keeps_tie_ = false;
  std::vector<std::string> copied_modules_;
};

}  // namespace m3d::huggingface
