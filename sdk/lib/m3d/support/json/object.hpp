// Reads the keys of a JSON object by type, with errors that name the file and the key.
#pragma once

#include <m3d/error.hpp>
#include <nlohmann/json.hpp>
#include <set>

namespace m3d::json {

using Json = nlohmann::json;

/// A JSON object that knows its place for messages, and which of its keys have been read.
/// A key whose value is null counts as absent.
class Object {
 public:
  /// Borrows `value`, which lies at `path` in `file`.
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
  /// Accepts keys that have no effect.
  void allow(std::initializer_list<const char*> keys);
  void refuse_unread_keys() const;

 private:
  std::string path_of(const std::string& key) const;
  const Json& require(const std::string& key, bool (Json::*is_right)() const noexcept, const char* what);

  const Json* value_;
  std::string file_;
  std::string path_;
  std::set<std::string> read_;
};

}  // namespace m3d::json
