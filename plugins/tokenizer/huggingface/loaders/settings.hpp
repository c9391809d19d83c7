// What the parsers share: added tokens, stages, and the settings that lie beside a vocabulary.
#pragma once

#include <unordered_map>

#include "loaders/load.hpp"
#include "loaders/vocabulary_json.hpp"

namespace m3d::tokenizer {

/// Collects added tokens and gives them their ids as Hugging Face does: the vocabulary's own if it
/// has the token, else the next free one.
class AddedTokenList {
 public:
  explicit AddedTokenList(Description& description) : description_(description) {}

  /// Adds a token or replaces its flags. `token.id` is the id that `file` claims for it, or -1.
  void add(AddedToken token, const std::string& file);
  /// Adds a special token, if the vocabulary has it and it has not been added.
  void add_special(const std::string& text);
  bool contains(const std::string& text) const { return positions_.contains(text); }

 private:
  int32_t id_in_vocabulary(const std::string& text);

  Description& description_;
  std::unordered_map<std::string_view, int32_t> vocabulary_;  ///< Filled on first use.
  std::unordered_map<std::string, std::size_t> positions_;    ///< In description_.added.
  int32_t next_id_ = 0;
};

/// Reads `content` and the flags.
AddedToken read_added_token(Object& entry, int32_t id);

/// The keys of the special tokens that every tokenizer may have, in the order in which Transformers adds
/// them.
inline constexpr std::array<const char*, 7> role_keys{"bos_token", "eos_token", "unk_token", "sep_token",
                                                      "pad_token", "cls_token", "mask_token"};

/// The settings files, parsed. A missing one reads as empty.
struct ParsedSettings {
  explicit ParsedSettings(const Settings& settings);

  Object config() const { return {config_json, files.config.name, ""}; }
  Object special_tokens() const { return {special_tokens_json, files.special_tokens.name, ""}; }
  Object model_config() const { return {model_config_json, files.model_config.name, ""}; }

  /// The token that a key such as "eos_token" names, or empty text.
  std::string special_token(const std::string& key) const;
  /// Fills in Description::named with them.
  void name_tokens(Description& description) const;

  /// If so, Transformers reads neither special_tokens_map.json nor added_tokens.json.
  bool config_lists_tokens() const { return config().has("added_tokens_decoder"); }
  /// The added tokens that the files list, by id, and the name of their file.
  std::map<int32_t, AddedToken> listed_tokens() const;
  const std::string& listing() const {
    return (config_lists_tokens() ? files.config : files.added_tokens).name;
  }
  /// Adds them, and the special tokens that the vocabulary has.
  void add_tokens(AddedTokenList& list) const;

  const Settings& files;
  Json config_json;
  Json special_tokens_json;
  Json added_tokens_json;
  Json model_config_json;
};

/// Reads the stages of a tokenizer.json into a description that has its vocabulary. Every key is either
/// applied, unable to change an id, or refused.
void read_stages(const Json& file, Description& description);

/// The steps that a stage consists of, with sequences opened. `list_key` is such as "normalizers".
std::vector<Object> steps_of(Object& root, const std::string& key, const std::string& list_key);

}  // namespace m3d::tokenizer
