// Writes tokenizer.json and tokenizer_config.json from a Description, and copies the chat templates.
#include <m3d/support/io/file.hpp>
#include <m3d/support/text/decoder.hpp>

#include "loaders/load.hpp"
#include "loaders/vocabulary_json.hpp"

namespace m3d::tokenizer {
namespace {

namespace fs = std::filesystem;

std::string token_of(const Description& from, int32_t id) {
  const auto added = std::ranges::find(from.added, id, &AddedToken::id);
  if (added != from.added.end()) return added->text;
  const auto token = std::ranges::find(from.tokens, id, &Token::id);
  return token != from.tokens.end() ? token->text : "";
}

/// The model's members that hold the vocabulary and the merges. They are written as text, to control the
/// digits of each score.
std::string vocabulary_members(const Description& from) {
  const bool has_scores = from.model == Description::unigram;
  std::string text = has_scores ? "\"vocab\":[" : "\"vocab\":{";
  for (const Token& token : from.tokens) {
    const std::string name = Json(token.text).dump();
    text += has_scores ? concat("[", name, ",", write_score(from.scores[token.id]), "],")
                       : concat(name, ":", token.id, ",");
  }
  text.back() = has_scores ? ']' : '}';
  if (from.model != Description::bpe) return text;
  // `tokenizers` reads pairs only since version 0.20.
  const bool needs_pairs = std::ranges::any_of(from.merges, [](const Merge& merge) {
    return (merge.left + merge.right).find(' ') != std::string::npos || merge.left.starts_with("#version");
  });
  Json merges = Json::array();
  for (const Merge& merge : from.merges) {
    merges.push_back(needs_pairs ? Json::array({merge.left, merge.right})
                                 : Json(merge.left + " " + merge.right));
  }
  return text + ",\"merges\":" + merges.dump();
}

/// Its stages include the effects of Transformers' class and of the settings.
std::string tokenizer_json(const Description& from) {
  Json file = Json::parse(from.stages);
  file["version"] = "1.0";
  std::vector<AddedToken> added = from.added;
  std::ranges::sort(added, {}, &AddedToken::id);
  Json& list = file["added_tokens"] = Json::array();
  for (const AddedToken& token : added) {
    list.push_back({{"id", token.id},
                    {"content", token.text},
                    {"single_word", token.single_word},
                    {"lstrip", token.strip_left},
                    {"rstrip", token.strip_right},
                    {"normalized", token.normalized},
                    {"special", token.special}});
  }
  Json model = file["model"];
  for (const char* key : {"vocab", "merges"}) model.erase(key);
  file.erase("model");
  std::string text = file.dump();
  text.back() = ',';
  text += "\"model\":" + model.dump();
  text.back() = ',';
  return text + vocabulary_members(from) + "}}";
}

/// The special tokens that the files name, and those that training used in a role that they leave open.
std::map<std::string, std::string> special_tokens(const Description& from, const Vocabulary& vocabulary,
                                                  int32_t padding, bool is_bert) {
  std::map<std::string, std::string> named = from.named;
  const auto fill = [&](const char* key, int32_t id) {
    if (id >= 0) named[key] = token_of(from, id);
  };
  fill("pad_token", padding);
  if (!is_bert) fill("eos_token", vocabulary.end_of_document);
  if (is_bert || from.model == Description::wordpiece) {
    fill("cls_token", vocabulary.classification);
    fill("sep_token", vocabulary.separator);
    fill("mask_token", vocabulary.mask);
  }
  if (from.unknown) named.emplace("unk_token", *from.unknown);
  std::erase_if(named,
                [&](const auto& entry) { return entry.second.empty() || from.id_of(entry.second) < 0; });
  return named;
}

/// Transformers matches either all named special tokens in the text, or none. If training matched some and
/// encoded others as ordinary text, the latter are left unnamed.
void keep_training_ids(std::map<std::string, std::string>& named, Description& description) {
  const auto is_ordinary_text = [&](const auto& entry) {
    return std::ranges::count(description.added, entry.second, &AddedToken::text) == 0;
  };
  if (description.split_special) return;
  description.split_special = named.size() > named.count("unk_token") &&
                              std::ranges::all_of(named, is_ordinary_text) &&
                              std::ranges::none_of(description.added, &AddedToken::special);
  if (!description.split_special) std::erase_if(named, is_ordinary_text);
}

/// Brings the source's tokenizer_config.json in line with the exported tokenizer.json.
void update_config(const Description& from, const std::map<std::string, std::string>& named, bool is_bert,
                   Json& config) {
  for (const std::string& key : Object(config, "", "").keys()) {
    if (key.ends_with("_token") || key.ends_with("_special_tokens") || key.ends_with("_file"))
      config.erase(key);
  }
  for (const char* key :
       {"auto_map", "added_tokens_decoder", "name_or_path", "fix_mistral_regex", "fast_tokenizer_files"}) {
    config.erase(key);
  }
  for (const auto& [key, text] : named)
    (key.ends_with("_token") ? config : config["extra_special_tokens"])[key] = text;
  if (!from.extra_special.empty() && !config.contains("extra_special_tokens"))
    config["additional_special_tokens"] = from.extra_special;
  if (from.split_special) config["split_special_tokens"] = true;
  // Transformers goes by the post-processor, and other programs by this.
  if (named.contains("bos_token"))
    config["add_bos_token"] = from.start == std::vector{from.id_of(named.at("bos_token"))};
  // This class takes the files as they are, whichever family the model belongs to.
  config["tokenizer_class"] = "PreTrainedTokenizerFast";
  config.emplace("clean_up_tokenization_spaces", false);
  Json& inputs = config["model_input_names"] = Json::array({"input_ids", "attention_mask"});
  if (is_bert) inputs.push_back("token_type_ids");
}

/// Files of templates come before those in `config`. Several go into `config`, which takes them by name.
void copy_chat_templates(const fs::path& folder, TokenizerFiles& result, Json& config) {
  std::map<std::string, std::string> templates;
  std::error_code ignored;
  if (exists(folder / "chat_template.jinja", ignored)) {
    templates["default"] = text::read_text_file(folder / "chat_template.jinja");
  }
  for (const fs::directory_entry& entry :
       fs::directory_iterator(folder / "additional_chat_templates", ignored)) {
    if (entry.path().extension() == ".jinja")
      templates[entry.path().stem()] = text::read_text_file(entry.path());
  }
  if (templates.size() == 1 && templates.contains("default")) {
    result.contents["chat_template.jinja"] = templates["default"];
    config.erase("chat_template");
  } else if (!templates.empty()) {
    Json& list = config["chat_template"] = Json::array();
    for (const auto& [name, text] : templates) list.push_back({{"name", name}, {"template", text}});
  } else if (!config.contains("chat_template") && exists(folder / "chat_template.json", ignored)) {
    config["chat_template"] = json::read_object(folder / "chat_template.json").value("chat_template", Json());
  }
}

/// Takes what lies beside a tokenizer's own file, and returns its tokenizer_config.json.
Json copy_companion_files(const fs::path& folder, TokenizerFiles& result) {
  Json config = Json::object();
  if (folder.empty()) return config;
  std::error_code ignored;
  if (exists(folder / "tokenizer_config.json", ignored))
    config = json::read_object(folder / "tokenizer_config.json");
  copy_chat_templates(folder, result, config);
  // Converters to other formats want it. Transformers reads tokenizer.json first.
  for (const char* name : {"tokenizer.model", "spiece.model"}) {
    if (exists(folder / name, ignored)) result.contents[name] = io::MappedFile(folder / name).bytes();
  }
  return config;
}

}  // namespace

TokenizerFiles files_for_transformers(const Location& location, const Vocabulary& vocabulary,
                                      uint64_t flags) {
  const bool is_bert = (flags & M3D_EXPORT_FOR_ENCODER) != 0;
  Description description = parse(location);
  TokenizerFiles result;
  if (description.named.contains("pad_token") || description.model == Description::wordpiece)
    result.padding = vocabulary.padding;

  if ((flags & M3D_EXPORT_NO_START_TOKENS) != 0 && !description.start.empty()) {
    Json stages = Json::parse(description.stages);
    stages["post_processor"] = nullptr;
    description.stages = stages.dump();
    description.start.clear();
  }

  auto named = special_tokens(description, vocabulary, result.padding, is_bert);
  if (named.contains("bos_token")) result.beginning = description.id_of(named.at("bos_token"));
  keep_training_ids(named, description);
  Json config = copy_companion_files(location.files.settings, result);
  update_config(description, named, is_bert, config);
  result.contents["tokenizer.json"] = tokenizer_json(description);
  result.contents["tokenizer_config.json"] = config.dump(2) + "\n";
  return result;
}

}  // namespace m3d::tokenizer
