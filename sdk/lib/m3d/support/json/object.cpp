// Typed access to a JSON object's keys.
#include <m3d/support/json/object.hpp>
#include <m3d/support/text/words.hpp>

namespace m3d::json {

Object::Object(const Json& value, std::string file, std::string path)
    : value_(&value), file_(std::move(file)), path_(std::move(path)) {
  if (!value.is_object()) throw bad_input(file_, ": ", path_, " must be an object");
}

std::string Object::path_of(const std::string& key) const {
  return concat(path_, path_.empty() ? "" : ".", key.size() <= 60 ? key : in_quotes(key));
}

const Json* Object::find(const std::string& key) {
  read_.insert(key);
  const auto found = value_->find(key);
  return found == value_->end() || found->is_null() ? nullptr : &*found;
}

const Json& Object::require(const std::string& key, bool (Json::*is_right)() const noexcept,
                            const char* what) {
  const Json* found = find(key);
  if (found == nullptr) throw error(key, "is missing");
  if (!(found->*is_right)()) throw error(key, "must be ", what);
  return *found;
}

bool Object::flag(const std::string& key, bool otherwise) {
  return has(key) ? require(key, &Json::is_boolean, "true or false").get<bool>() : otherwise;
}

int32_t Object::count(const std::string& key, int32_t max) {
  const auto value = require(key, &Json::is_number_unsigned, "a whole number").get<uint64_t>();
  if (value > static_cast<uint64_t>(max)) throw error(key, "must be at most ", max);
  return static_cast<int32_t>(value);
}

std::string Object::text(const std::string& key) {
  return require(key, &Json::is_string, "a string").get<std::string>();
}

std::string Object::text(const std::string& key, const std::string& otherwise) {
  return has(key) ? text(key) : otherwise;
}

Object Object::object(const std::string& key) {
  return {require(key, &Json::is_object, "an object"), file_, path_of(key)};
}

std::vector<Object> Object::objects(const std::string& key) {
  std::vector<Object> result;
  if (!has(key)) return result;
  for (const Json& element : require(key, &Json::is_array, "a list")) {
    result.emplace_back(element, file_, concat(path_of(key), "[", result.size(), "]"));
  }
  return result;
}

std::vector<std::string> Object::keys() const {
  std::vector<std::string> result;
  for (auto entry = value_->begin(); entry != value_->end(); ++entry) result.push_back(entry.key());
  return result;
}

Error Object::unsupported(const std::string& key, std::string_view hint) const {
  const Json value = value_->value(key, Json());
  const std::string shown = value.is_string() ? in_quotes(value.get<std::string>()) : value.dump();
  return error(key, value.is_structured() ? "" : concat("= ", shown, " "), "is not supported",
               hint.empty() ? "" : "; ", hint);
}

void Object::allow(std::initializer_list<const char*> keys) { read_.insert(keys.begin(), keys.end()); }

void Object::refuse_unread_keys() const {
  for (const std::string& key : keys()) {
    if (!read_.contains(key) && !value_->at(key).is_null()) throw unsupported(key);
  }
}

}  // namespace m3d::json
