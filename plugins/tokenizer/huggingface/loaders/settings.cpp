// Parses tokenizer_config.json and its companions, and gives added tokens their ids.
#include "loaders/settings.hpp"

namespace m3d::tokenizer {
namespace {

Json parse_settings(const Source& file) {
  return file.text.empty() ? Json::object() : json::parse_object(file.text, file.name);
}

}  // namespace

int32_t AddedTokenList::id_in_vocabulary(const std::string& text) {
  if (vocabulary_.empty()) {
    vocabulary_.reserve(description_.tokens.size());
    for (const Token& token : description_.tokens) {
      vocabulary_[token.text] = token.id;
      next_id_ = std::max(next_id_, token.id + 1);
    }
  }
  const auto found = vocabulary_.find(text);
  return found != vocabulary_.end() ? found->second : -1;
}

void AddedTokenList::add(AddedToken token, const std::string& file) {
  if (token.text.empty()) return;
  const auto position = positions_.try_emplace(token.text, description_.added.size());
  int32_t id = position.second ? id_in_vocabulary(token.text) : description_.added[position.first->second].id;
  if (id < 0) id = next_id_++;
  if (id >= max_tokens) throw bad_input(file, ": the limit is ", max_tokens, " tokens");
  if (token.id >= 0 && id != token.id) {
    throw bad_input(file, ": the added token ", in_quotes(token.text), " claims the id ", token.id,
                    ", but its place gives it ", id);
  }
  if (position.second) description_.added.emplace_back();
  token.id = id;
  description_.added[position.first->second] = std::move(token);
}

void AddedTokenList::add_special(const std::string& text) {
  if (text.empty() || contains(text)) return;
  if (const int32_t id = id_in_vocabulary(text); id >= 0)
    add({.text = text, .id = id, .special = true}, description_.source);
}

AddedToken read_added_token(Object& entry, int32_t id) {
  AddedToken token{entry.text("content"), id};
  token.single_word = entry.flag("single_word", false);
  token.strip_left = entry.flag("lstrip", false);
  token.strip_right = entry.flag("rstrip", false);
  token.special = entry.flag("special", false);
  token.normalized = entry.flag("normalized", !token.special);
  entry.allow({"__type"});
  entry.refuse_unread_keys();
  return token;
}

ParsedSettings::ParsedSettings(const Settings& settings)
    : files(settings),
      config_json(parse_settings(settings.config)),
      special_tokens_json(parse_settings(settings.special_tokens)),
      added_tokens_json(parse_settings(settings.added_tokens)),
      model_config_json(parse_settings(settings.model_config)) {}

std::string ParsedSettings::special_token(const std::string& key) const {
  for (Object file : {config(), special_tokens()}) {
    const Json* value = file.find(key);
    if (value != nullptr) return value->is_object() ? file.object(key).text("content") : file.text(key);
  }
  return "";
}

void ParsedSettings::name_tokens(Description& description) const {
  for (const char* key : role_keys) {
    if (std::string text = special_token(key); !text.empty()) description.named[key] = std::move(text);
  }
}

std::map<int32_t, AddedToken> ParsedSettings::listed_tokens() const {
  std::map<int32_t, AddedToken> tokens;
  const bool in_config = config_lists_tokens();
  Object entries =
      in_config ? config().object("added_tokens_decoder") : Object(added_tokens_json, listing(), "");
  for (const std::string& key : entries.keys()) {
    if (!in_config) {
      const int32_t id = entries.count(key, max_tokens - 1);
      tokens[id] = {.text = key, .id = id, .normalized = true};
      continue;
    }
    int32_t id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    if (id < 0 || id >= max_tokens) throw entries.error(key, "is not an id");
    Object entry = entries.object(key);
    tokens[id] = read_added_token(entry, id);
  }
  return tokens;
}

void ParsedSettings::add_tokens(AddedTokenList& list) const {
  for (const auto& entry : listed_tokens()) list.add(entry.second, listing());
  for (const char* role : {"bos", "eos", "unk", "pad", "cls", "sep", "mask"}) {
    list.add_special(special_token(concat(role, "_token")));
  }
}

}  // namespace m3d::tokenizer
