// How a family of Hugging Face models corresponds to m3d's. Import and export read the same tables.
//
// A "model" here is the [model] section as JSON, and its options are named by JSON pointers.
#pragma once

#include <m3d/attributes.hpp>
#include <m3d/context.hpp>
#include <m3d/support/json/parse.hpp>
#include <m3d/support/weights/stored_tensor.hpp>

namespace m3d::huggingface {

using namespace weights;
using json::Json;
using json::Object;

struct Family {
  /// A key of config.json that is an option of the model.
  struct Key {
    const char* hf_name;
    const char* m3d_name;
    /// Transformers' default, as JSON. It gives the type too; null is a size that follows from others.
    const char* default_value;
  };

  /// What lies at a path: one tensor, or a "weight" and a "bias".
  enum Kind : uint8_t { embedding, bias, norm, linear, transposed_linear };
  /// How queries, keys and values share one linear map.
  enum QkvLayout : uint8_t { separate, concatenated, interleaved_by_head };

  /// In a path, "#" is the number of a block, and a leading "@" is the base model's prefix.
  struct Module {
    const char* m3d_name;
    const char* hf_name;
    Kind kind;
  };

  const char* title;
  const char* model_type;
  const char* architecture;
  const char* prefix;
  const char* fixed_options;  ///< JSON: what every model of the family has.
  const char* fixed_keys;     ///< JSON: keys of config.json, each with the one value that m3d supports.
  const char* activation_key;
  const char* usual_activation;
  bool gated;
  QkvLayout qkv_layout;
  std::vector<Key> keys;
  std::vector<Module> modules;
};

const std::vector<Family>& families();

/// A model with the family that it is stored as.
struct HubModel {  // NOLINT(bugprone-exception-escape): making a null Json never throws.
  const Family* family = nullptr;
  Json model;
  /// Set if config.json has dropout rates that one `hidden_dropout` cannot express.
  std::string dropout_conflict;
};

/// A model's option, or null if it is absent.
Json option(const Json& model, const std::string& pointer);

/// Reads config.json, and refuses by name what m3d does not support.
HubModel read_config(const Json& config, const std::string& file);

/// The config.json of the first family that computes the same function as `model`, given zeros for
/// the weights that it lacks. If there is none, the error names the options at fault.
Json write_config(const Json& model, const std::string& source);

/// One parameter and its place in a Hugging Face tensor. A vector counts as one column.
struct Mapping {
  std::string m3d_name;
  std::string hf_name;  ///< With the prefix.
  Shape shape;          ///< The parameter's.
  bool transposed = false;
  int64_t parts = 1;  ///< The tensor takes `chunk_rows` rows from each of this many parameters in turn.
  int64_t part = 0;
  int64_t chunk_rows = 1;
  bool of_linear_slot = false;  ///< Its layer is the one that `model.linear` picks.

  int64_t columns() const { return shape.size() == 2 ? shape[1] : 1; }
  /// Where a row of the parameter lies in the tensor, before any transposition.
  int64_t hf_row(int64_t row) const {
    return (row / chunk_rows * parts + part) * chunk_rows + row % chunk_rows;
  }
  Shape hf_shape() const;
  /// Calls `visit(hf_row, column, chunk)` for each row's share of `values`, which start at the index `first`.
  template <class Visit>
  void for_each_row(int64_t first, std::span<double> values, const Visit& visit) const {
    for (int64_t at = 0, count = 0; at < std::ssize(values); at += count) {
      const int64_t column = (first + at) % columns();
      count = std::min(std::ssize(values) - at, columns() - column);
      visit(hf_row((first + at) / columns()), column, values.subspan(at, count));
    }
  }
};

/// Every parameter of the model, with BERT's pooler and heads.
std::vector<Mapping> mappings_of(const HubModel& source);

/// Creates a component with the scalars of `section` as its arguments.
m3d_instance create_from(const Context& context, const char* kind, const std::string& type,
                         const Json& section);

/// True for the parameters of a task, which a model may lack or leave unused.
inline bool belongs_to_head(std::string_view path) {
  return path.starts_with("head.") || path.starts_with("pooler.");
}

}  // namespace m3d::huggingface
