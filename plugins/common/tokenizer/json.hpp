// Reads the JSON files of tokenizers, strictly, and without a tree for the large parts.
#pragma once

#include <nlohmann/json.hpp>
#include <set>

#include "common/tokenizer/description.hpp"

namespace m3d::tokenizer {

using Json = nlohmann::json;

/// Where a file keeps its vocabulary and merges.
enum class Bulk { nowhere, at_root, in_model };

/// Parses an object. The vocabulary and the merges go to `description`, and are empty in the result. A
/// Unigram vocabulary's scores are those that `tokenizers` reads, and go correctly rounded to `exact_scores`.
Json parse_json(std::string_view text, const std::string& file, Bulk bulk, Description& description,
                std::vector<double>* exact_scores = nullptr);

/// A JSON object that knows its place for messages, and which of its keys have been read.
/// A key whose value is null counts as absent.
class Object {
 public:
  Object(const Json& value, std::string file, std::string path);

  bool has(const std::string& key) { return find(key) != nullptr; }
  const Json* find(const std::string& key);
  bool flag(const std::string& key, bool otherwise);
  /// A whole number from 0 to `max`.
  int32_t count(const std::string& key, int32_t max);
  std::string text(const std::string& key);
  std::string text(const std::string& key, const std::string& otherwise);
  Object object(const std::string& key);
  /// None if the key is absent.
  std::vector<Object> objects(const std::string& key);
  std::vector<std::string> keys() const;

  /// "<file>: <path>.<key> " and then the parts.
  template <class... Parts>
  Error error(const std::string& key, const Parts&... parts) const {
    return bad_input(file_, ": ", path_of(key), " ", parts...);
  }
  /// Names the key and its value.
  Error unsupported(const std::string& key, std::string_view hint = "") const;
  /// Accepts keys that cannot change an id.
  void allow(std::initializer_list<const char*> keys);
  /// Refuses any key that has not been read.
  void finish() const;

 private:
  std::string path_of(const std::string& key) const;
  const Json& require(const std::string& key, bool (Json::*is_right)() const noexcept, const char* what);

  const Json* value_;
  std::string file_;
  std::string path_;
  std::set<std::string> read_;
};

}  // namespace m3d::tokenizer
