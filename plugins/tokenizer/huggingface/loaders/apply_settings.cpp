// Applies tokenizer_config.json and its companions as Transformers 5 does: the special tokens, the class's
// stages, the added tokens, and what goes around a text.
#include "loaders/classes.hpp"
#include "loaders/settings.hpp"

namespace m3d::tokenizer {
namespace {

/// Transformers saves a special token as its text, or as an object with `content` and flags.
AddedToken read_special(const Json& value, const std::string& file, const std::string& key) {
  AddedToken token{.id = -1};
  if (value.is_string()) {
    token.text = value.get<std::string>();
  } else if (!value.is_null()) {
    Object entry(value, file, key);
    token = read_added_token(entry, -1);
    token.normalized = entry.flag("normalized", false);
  }
  token.special = true;
  return token;
}

/// BERT's or RoBERTa's post-processor, if both tokens exist.
void set_processor(Draft& draft, std::string_view type, const std::string& first, const std::string& last) {
  Json processor;
  processor["type"] = type;
  for (const auto& [key, text] : {std::pair{"cls", first}, {"sep", last}}) {
    const int32_t id = text.empty() ? -1 : draft.description.id_of(text);
    if (id < 0) return;
    processor[key].push_back(text);
    processor[key].push_back(id);
  }
  if (type == "RobertaProcessing") {
    processor["trim_offsets"] = draft.description.model == Description::bpe;
    processor["add_prefix_space"] = false;
  }
  draft.file["post_processor"] = std::move(processor);
}

class SettingsApplier {
 public:
  SettingsApplier(Draft& draft, const ParsedSettings& settings, const TokenizerClass* chosen)
      : draft_(draft), result_(draft.description), settings_(settings), class_(chosen) {}

  void run() {
    read_named();
    const std::optional<std::vector<AddedToken>> listed_extra = read_extra();
    Object config = settings_.config();
    if (class_ != nullptr) class_->describe(config, draft_);
    if (listed_extra) draft_.extra_special = *listed_extra;
    add_tokens();
    set_post_processor();
    result_.split_special = config.flag("split_special_tokens", false);
    result_.guess_padding = draft_.format == Files::vocab_txt && class_ == nullptr;
  }

 private:
  bool is(std::string_view name) const { return class_ != nullptr && class_->name == name; }

  /// The later of these wins: the file's own names, the class's, tokenizer_config.json,
  /// special_tokens_map.json.
  void read_named() {
    for (std::size_t role = 0; class_ != nullptr && role < role_keys.size(); ++role) {
      if (!class_->special_tokens[role].empty())
        result_.named[role_keys[role]] = class_->special_tokens[role];
    }
    for (const auto& [key, text] : result_.named) named_[key] = read_special(text, "", key);
    read_named_in(settings_.config_json, settings_.files.config.name);
    if (!settings_.config_lists_tokens())
      read_named_in(settings_.special_tokens_json, settings_.files.special_tokens.name);
    for (const auto& [key, token] : named_) result_.named[key] = token.text;
    if ((is("MPNet") || is("Camembert")) && !is_mask_an_object_) named_["mask_token"].strip_left = true;
  }

  void read_named_in(const Json& file, const std::string& name) {
    for (const auto& [key, value] : file.items()) {
      const bool is_role = std::ranges::count(role_keys, key) > 0;
      if (is_role || (key.ends_with("_token") && (value.is_string() || value.contains("__type")))) {
        named_[key] = read_special(value, name, key);
        if (key == "mask_token") is_mask_an_object_ = value.is_object();
      } else if (key == "extra_special_tokens" && value.is_object()) {
        for (const auto& [inner, token] : value.items()) named_[inner] = read_special(token, name, inner);
      }
    }
  }

  /// The list that takes the place of the class's own, if there is one.
  std::optional<std::vector<AddedToken>> read_extra() {
    std::optional<std::vector<AddedToken>> result;
    const auto append = [](Object file, const std::string& name, const char* key,
                           std::optional<std::vector<AddedToken>>& list) {
      const Json* values = file.find(key);
      if (values == nullptr || !values->is_array()) return;
      if (!list) list.emplace();
      for (const Json& value : *values) list->push_back(read_special(value, name, key));
    };
    const Settings& files = settings_.files;
    append(settings_.config(), files.config.name, "extra_special_tokens", result);
    if (!result || result->empty())
      append(settings_.config(), files.config.name, "additional_special_tokens", result);
    if (settings_.config_lists_tokens()) return result;
    append(settings_.special_tokens(), files.special_tokens.name, "extra_special_tokens", result);
    if (result) unnormalized_ = *result;
    if (draft_.format == Files::sentencepiece)
      return result;  // Its control pieces take the place of this list.
    std::optional<std::vector<AddedToken>> older;
    append(settings_.special_tokens(), files.special_tokens.name, "additional_special_tokens", older);
    if (older) draft_.extra_special = *older;
    return result;
  }

  /// The tokens that have an id in some file.
  std::map<int32_t, AddedToken> listed_tokens(const std::vector<AddedToken>& own) const {
    std::map<int32_t, AddedToken> tokens = settings_.listed_tokens();
    std::set<std::string> special;
    for (const AddedToken& token : unnormalized_) special.insert(token.text);
    for (const char* key : role_keys) special.insert(settings_.special_token(key));
    for (auto& [id, token] : tokens) {
      if (!settings_.config_lists_tokens())
        token.normalized = !(token.special = special.contains(token.text));
      if (draft_.never_normalize_added) token.normalized = false;
    }
    if (!settings_.config_lists_tokens() && draft_.format == Files::tokenizer_json) {
      for (const AddedToken& token : own) tokens[token.id] = token;
    }
    return tokens;
  }

  void add_tokens() {
    const std::vector<AddedToken> own = std::exchange(result_.added, {});
    AddedTokenList list(result_);
    if (class_ == nullptr) {
      for (const AddedToken& token : own) list.add(token, result_.source);
    }
    const std::string& listing = settings_.listing();
    for (const auto& entry : listed_tokens(own))
      list.add(entry.second, listing.empty() ? result_.source : listing);
    const auto add_special = [&](const AddedToken& token) {
      if (is("Qwen2")) {
        list.add({.text = token.text, .id = -1, .special = true}, result_.source);  // It resets the flags.
      } else if (!list.contains(token.text)) {
        list.add(token, result_.source);
      }
    };
    for (const char* key : role_keys) {
      if (named_.contains(key)) add_special(named_[key]);
    }
    for (const auto& entry : named_) add_special(entry.second);
    for (const AddedToken& token : draft_.extra_special) {
      add_special(token);
      result_.extra_special.push_back(token.text);
    }
    for (const auto& entry : named_) {
      const auto token = std::ranges::find(result_.added, entry.second.text, &AddedToken::text);
      if (token != result_.added.end()) token->special = true;
    }
    // The order changes no id, but the fingerprint depends on it.
    std::unordered_map<int32_t, std::size_t> places;
    for (const AddedToken& token : own) places.emplace(token.id, places.size());
    std::ranges::stable_sort(result_.added, {}, [&](const AddedToken& token) {
      return places.contains(token.id) ? places.at(token.id) : places.size();
    });
  }

  std::string text_of(const std::string& key) const {
    return named_.contains(key) ? named_.at(key).text : "";
  }

  /// A post-processor that puts the tokens that exist before and after each text.
  void set_template(const std::vector<std::string>& before, const std::string& after) {
    Json& processor = draft_.file["post_processor"] =
        Json::parse(R"({"type": "TemplateProcessing", "single": [], "pair": [], "special_tokens": {}})");
    const auto append = [&](const char* list, const char* sort, const std::string& name, int type) {
      Json& piece = processor[list].emplace_back()[sort];
      piece["id"] = name;
      piece["type_id"] = type;
    };
    const auto append_token = [&](const char* list, const std::string& text, int type) {
      const int32_t id = text.empty() ? -1 : result_.id_of(text);
      if (id < 0) return;
      append(list, "SpecialToken", text, type);
      Json& entry = processor["special_tokens"][text];
      entry["id"] = entry["tokens"][0] = text;
      entry["ids"][0] = id;
    };
    for (const auto& [list, type] : {std::pair{"single", 0}, {"pair", 0}, {"pair", 1}}) {
      for (const std::string& text : before) append_token(list, text, type);
      append(list, "Sequence", type == 0 ? "A" : "B", type);
      append_token(list, after, type);
    }
  }

  void set_whisper_template() {
    Object config = settings_.config();
    for (const char* key : {"language", "task"}) {
      if (config.has(key)) throw config.unsupported(key);
    }
    set_template(
        {"<|startoftranscript|>", config.flag("predict_timestamps", false) ? "" : "<|notimestamps|>"},
        text_of("eos_token"));
  }

  void set_post_processor() {
    switch (class_ != nullptr ? class_->post_processor : TokenizerClass::as_file) {
      case TokenizerClass::bert:
        return set_processor(draft_, "BertProcessing", text_of("cls_token"), text_of("sep_token"));
      case TokenizerClass::roberta:
        return set_processor(draft_, "RobertaProcessing", text_of("cls_token"), text_of("sep_token"));
      case TokenizerClass::bos_and_eos:
        return set_processor(draft_, "RobertaProcessing", text_of("bos_token"), text_of("eos_token"));
      case TokenizerClass::eos_after:
        return set_template({}, text_of("eos_token"));
      case TokenizerClass::whisper:
        return set_whisper_template();
      case TokenizerClass::as_flags:
        draft_.file.erase("post_processor");
        break;
      case TokenizerClass::as_file:
        break;
    }
    if (draft_.format == Files::tokenizer_json) return;  // Beside it, Transformers ignores these flags.
    Object config = settings_.config();
    const bool begins = config.flag("add_bos_token", false);
    const bool ends = config.flag("add_eos_token", false);
    if (begins || ends) set_template({begins ? text_of("bos_token") : ""}, ends ? text_of("eos_token") : "");
  }

  Draft& draft_;
  Description& result_;
  const ParsedSettings& settings_;
  const TokenizerClass* class_;
  std::map<std::string, AddedToken> named_;
  std::vector<AddedToken>
      unnormalized_;  ///< Those of added_tokens.json that count as special, beside the named.
  bool is_mask_an_object_ = false;
};

}  // namespace

Description build_description(Draft draft, const ParsedSettings& settings, const TokenizerClass* chosen) {
  Description& result = draft.description;
  const bool is_bare = draft.format == Files::vocab_txt || draft.format == Files::vocabulary_and_merges;
  if (!settings.files.apply || (is_bare && chosen == nullptr)) settings.name_tokens(result);
  if (draft.format == Files::vocab_txt && chosen == nullptr) {
    const auto named = [&](const char* key, const char* usual) {
      const std::string text = settings.special_token(key);
      return text.empty() ? usual : text;
    };
    set_processor(draft, "BertProcessing", named("cls_token", "[CLS]"), named("sep_token", "[SEP]"));
  }
  if (settings.files.apply) SettingsApplier(draft, settings, chosen).run();
  read_stages(draft.file, result);
  return std::move(result);
}

}  // namespace m3d::tokenizer
