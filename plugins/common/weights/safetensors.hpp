// The safetensors format: the length of a JSON header, the header, then the tensors' bytes.
#pragma once

#include <m3d/support/io/file.hpp>

#include "common/tokenizer/json.hpp"
#include "common/weights/tensor.hpp"

namespace m3d::weights {

using tokenizer::Json;
using tokenizer::Object;

/// Of a header, a config or an index. The format sets it for headers.
constexpr uint64_t max_json_bytes = 100'000'000;

/// True if the folder has any of these.
bool has_file(const std::filesystem::path& folder, std::initializer_list<const char*> names);

/// The scalars of a table, whose keys and texts they borrow.
std::vector<m3d_attribute> scalars_of(const Json& table);
/// Text that holds a JSON object. `file` is for messages.
Json parse_object(std::string_view text, const std::string& file);
/// A file that holds a JSON object.
Json read_json(const std::filesystem::path& path);
/// A list of extents whose product is at most 2^56.
Shape read_shape(Object& entry, const std::string& key);

/// Checks a whole file, and returns views of `bytes`. Every byte after the header must belong to one tensor.
Tensors parse_safetensors(std::string_view bytes, const std::string& file);

/// The start of a file whose tensors, all of one dtype, follow in the order of their names.
std::string safetensors_header(const std::map<std::string, Shape>& shapes, const std::string& dtype);

/// The safetensors files of one folder, which are mapped when they are first needed and stay so.
class Shards {
 public:
  explicit Shards(std::filesystem::path folder) : folder_(std::move(folder)) {}

  const Tensors& all_in(const std::string& file);
  /// The tensor `name` in the file that `index` names under `key`.
  const StoredTensor& find(Object& index, const std::string& key, const std::string& name);

 private:
  std::filesystem::path folder_;
  std::vector<io::MappedFile> files_;
  std::map<std::string, Tensors> contents_;
};

}  // namespace m3d::weights
