#include "common/tokenizer/json.hpp"

#include "common/tokenizer/load.hpp"
#include "common/tokenizer/scores.hpp"

namespace m3d::tokenizer {
namespace {

/// Of values outside the vocabulary and the merges.
constexpr std::size_t max_values = 4 << 20;

/// Builds the tree from nlohmann's parsing events, and diverts the vocabulary and the merges.
class Builder {
 public:
  Builder(const std::string& file, Bulk bulk, Description& description, std::vector<double>* exact_scores)
      : file_(file), bulk_(bulk), description_(description), exact_scores_(exact_scores) {}

  Json take() { return std::move(root_); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) {
    return inside_ == Inside::scored ? add_score(static_cast<double>(value), std::to_string(value))
                                     : add(value);
  }
  bool number_float(double value, const std::string& written) {
    return inside_ == Inside::scored ? add_score(value, written) : add(value);
  }
  bool binary(Json::binary_t& /*value*/) { return false; }
  bool number_unsigned(uint64_t value) {
    if (inside_ == Inside::scored) return add_score(static_cast<double>(value), std::to_string(value));
    if (inside_ != Inside::vocabulary || value >= max_tokens) return add(value);
    add_token(std::move(key_), value);
    return true;
  }
  bool string(std::string& value) {
    if (inside_ == Inside::merges) {
      add_merge(value, description_.merges.size(), description_);
    } else if (inside_ == Inside::pair) {
      pair_.push_back(value);
      if (pair_.size() > 2) throw bad_merge();
    } else if (inside_ == Inside::scored && !lacks_score()) {
      add_token(value, description_.tokens.size());
    } else {
      add(value);
    }
    return true;
  }
  bool key(std::string& value) {
    key_ = value;
    return true;
  }

  bool start_object(std::size_t /*count*/) {
    const bool vocabulary = bulk_ == Bulk::at_root ? open_.empty() : in_model() && key_ == "vocab";
    if (open_.size() == 1) top_key_ = key_;
    open(Json::object());
    if (vocabulary) inside_ = Inside::vocabulary;
    return true;
  }
  bool start_array(std::size_t /*count*/) {
    if (inside_ == Inside::merges) {
      inside_ = Inside::pair;
      pair_.clear();
      return true;
    }
    if (inside_ == Inside::scores) {
      inside_ = Inside::scored;
      return true;
    }
    const bool merges = in_model() && key_ == "merges";
    const bool scores = in_model() && key_ == "vocab";
    open(Json::array());
    if (merges || scores) inside_ = merges ? Inside::merges : Inside::scores;
    return true;
  }
  bool end_object() { return end_array(); }
  bool end_array() {
    if (inside_ == Inside::pair) {
      if (pair_.size() != 2) throw bad_merge();
      add_merge({std::move(pair_[0]), std::move(pair_[1]), description_.merges.size()}, description_);
      inside_ = Inside::merges;
    } else if (inside_ == Inside::scored) {
      if (lacks_score() || description_.scores.size() != entries_ + 1) throw bad_entry();
      ++entries_;
      inside_ = Inside::scores;
    } else {
      open_.pop_back();
      inside_ = Inside::tree;
    }
    return true;
  }

  bool parse_error(std::size_t /*byte*/, const std::string& /*token*/, const Json::exception& error) {
    std::string_view reason = error.what();  // "[json.exception...] parse error at line 1, column 2: ..."
    reason.remove_prefix(reason.find(' ') + 1);
    throw bad_input(file_, ": not valid JSON: ",
                    reason.substr(0, std::min<std::size_t>(reason.find("; last read"), 200)));
  }

 private:
  enum class Inside { tree, vocabulary, merges, pair, scores, scored };

  bool in_model() const {
    return bulk_ == Bulk::in_model && open_.size() == 2 && open_[1]->is_object() && top_key_ == "model";
  }
  Error bad_merge() const {
    return bad_input(description_.merge_source, description_.merges.size(), ": a merge must be two tokens");
  }

  Error bad_entry() const {
    return bad_input(file_, ": model.vocab, entry ", entries_, ": it must be a token and its score");
  }

  bool lacks_score() const { return description_.tokens.size() != description_.scores.size(); }
  void add_token(std::string text, uint64_t id) {
    if (description_.tokens.size() >= max_tokens)
      throw bad_input(file_, ": the limit is ", max_tokens, " tokens");
    description_.tokens.push_back({std::move(text), static_cast<int32_t>(id)});
  }
  bool add_score(double value, const std::string& written) {
    if (!lacks_score()) throw bad_entry();
    description_.scores.push_back(read_score(written, value));
    if (exact_scores_ != nullptr) exact_scores_->push_back(value);
    return true;
  }

  Json& place(Json value) {
    if (inside_ == Inside::vocabulary) {
      throw bad_input(file_, ": the id of ", quote(key_), " must be a whole number below ", max_tokens);
    }
    if (inside_ == Inside::scores || inside_ == Inside::scored) throw bad_entry();
    if (inside_ != Inside::tree) throw bad_merge();
    if (++values_ > max_values) throw bad_input(file_, ": the limit is ", max_values, " JSON values");
    if (open_.empty()) return root_ = std::move(value);
    Json& parent = *open_.back();
    if (parent.is_array()) return parent.emplace_back(std::move(value));
    if (parent.contains(key_)) throw bad_input(file_, ": the key ", quote(key_), " comes twice");
    return parent[key_] = std::move(value);
  }
  bool add(Json value) {
    place(std::move(value));
    return true;
  }
  void open(Json container) {
    if (open_.size() == max_nesting)
      throw bad_input(file_, ": the JSON nests deeper than ", max_nesting, " levels");
    open_.push_back(&place(std::move(container)));
  }

  const std::string& file_;
  Bulk bulk_;
  Description& description_;
  std::vector<double>* exact_scores_;
  Json root_;
  std::vector<Json*> open_;
  std::string key_;
  std::string top_key_;
  std::vector<std::string> pair_;
  Inside inside_ = Inside::tree;
  std::size_t values_ = 0;
  std::size_t entries_ = 0;  ///< Of a vocabulary with scores.
};

}  // namespace

Json parse_json(std::string_view text, const std::string& file, Bulk bulk, Description& description,
                std::vector<double>* exact_scores) {
  Builder builder(file, bulk, description, exact_scores);
  Json::sax_parse(text.data(), text.data() + text.size(), &builder);
  Json root = builder.take();
  if (!root.is_object()) throw bad_input(file, ": the file must hold a JSON object");
  return root;
}

Object::Object(const Json& value, std::string file, std::string path)
    : value_(&value), file_(std::move(file)), path_(std::move(path)) {
  if (!value.is_object()) throw bad_input(file_, ": ", path_, " must be an object");
}

std::string Object::path_of(const std::string& key) const {
  return concat(path_, path_.empty() ? "" : ".", key.size() <= 60 ? key : quote(key));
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
  const std::string shown = value.is_string() ? quote(value.get<std::string>()) : value.dump();
  return error(key, value.is_structured() ? "" : concat("= ", shown, " "), "is not supported",
               hint.empty() ? "" : "; ", hint);
}

void Object::allow(std::initializer_list<const char*> keys) { read_.insert(keys.begin(), keys.end()); }

void Object::finish() const {
  for (const std::string& key : keys()) {
    if (!read_.contains(key) && !value_->at(key).is_null()) throw unsupported(key);
  }
}

}  // namespace m3d::tokenizer
