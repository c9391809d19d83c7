// Parses untrusted JSON with nlohmann's parser. It limits the size and the depth, and refuses a repeated key.
#pragma once

#include <filesystem>
#include <m3d/support/json/object.hpp>

namespace m3d::json {

/// Of a config, an index or a safetensors header, whose format sets this limit.
constexpr uint64_t max_bytes = 100'000'000;

/// Text that holds a JSON object. `file` is for messages.
Json parse_object(std::string_view text, const std::string& file);
/// A file that holds a JSON object.
Json read_object(const std::filesystem::path& path);

/// The handler of nlohmann's SAX events behind parse_object(). Another handler can pass it the events that it
/// does not take itself.
class TreeBuilder {  // NOLINT(bugprone-exception-escape): making a null Json never throws.
 public:
  explicit TreeBuilder(std::string file) : file_(std::move(file)) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*written*/) { return add(value); }
  bool string(const std::string& value) { return add(value); }
  static bool binary(const Json::binary_t& /*value*/) { return false; }
  bool key(const std::string& value);
  bool start_object(std::size_t /*count*/) { return open(Json::object()); }
  bool start_array(std::size_t /*count*/) { return open(Json::array()); }
  bool end_object() { return end_array(); }
  bool end_array();
  bool parse_error(std::size_t byte, const std::string& token, const Json::exception& error) const;

  /// Adds a scalar.
  bool add(Json value);
  /// The objects and lists that have begun and not ended, outermost first.
  const std::vector<Json*>& open_containers() const { return open_; }
  const std::string& last_key() const { return key_; }
  /// The result, which must be an object.
  Json take_object();

 private:
  Json& place(Json value);
  bool open(Json container);

  std::string file_;
  Json root_;
  std::vector<Json*> open_;
  std::string key_;
  std::size_t values_ = 0;
};

}  // namespace m3d::json
