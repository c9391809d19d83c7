// What a Hugging Face model has besides its sizes and weights. A run keeps it in [source], and hands it on to
// later runs, to `m3d generate` and to its export.
#pragma once

#include "common/weights/safetensors.hpp"

namespace m3d::weights {

/// A floating-point type, as m3d, Transformers and safetensors spell it.
struct Dtype {
  std::string_view name;
  std::string_view torch;
  std::string_view stored;
};

/// By any of its spellings. Null if there is no such type.
const Dtype* find_dtype(std::string_view spelling);
/// The type that most of the elements have. Null if that is no floating-point type.
const Dtype* commonest_dtype(const Tensors& tensors);

struct Origin {  // NOLINT(bugprone-exception-escape): making a null Json never throws.
  /// From the folder's config.json and generation_config.json.
  static Origin of_folder(const std::filesystem::path& folder);
  /// From [source], which `file` holds.
  static Origin of_section(const Json& section, const std::string& file);
  Json section() const;

  /// The ids that end a text: those of the generation config, or else of config.json.
  std::vector<int32_t> stop_ids() const;
  void add_stop_id(int32_t id);

  const Dtype* dtype = nullptr;
  /// Those of `bos_token_id`, `eos_token_id` and `pad_token_id` that config.json has. Null without a source.
  Json token_ids;
  Json generation_config;     ///< Null if there is none.
  std::string sentence_task;  ///< What a BERT's sentence head predicts: "next" or "order".
};

}  // namespace m3d::weights
