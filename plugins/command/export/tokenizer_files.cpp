#include "tokenizer_files.hpp"

#include <m3d/data/fetch/fetch.hpp>
#include <m3d/data/fetch/names.hpp>
#include <m3d/support/text/decoder.hpp>

#include "common/tokenizer/load.hpp"
#include "common/tokenizer/scores.hpp"
#include "common/tokenizer/spelling.hpp"

namespace m3d::weights {
namespace {

namespace fs = std::filesystem;
using tokenizer::Description;
using tokenizer::Files;

/// Byte-level BPE with no merges.
Description bytes_description() {
  Json ids;
  for (int byte = 0; byte < 256; ++byte)
    ids[tokenizer::spell_bytes(std::string(1, static_cast<char>(byte)))] = byte;
  return tokenizer::parse_vocabulary_and_merges({"bytes", ids.dump()}, {});
}

std::string token_of(const Description& from, int32_t id) {
  const auto added = std::ranges::find(from.added, id, &tokenizer::AddedToken::id);
  if (added != from.added.end()) return added->text;
  const auto token = std::ranges::find(from.tokens, id, &tokenizer::Token::id);
  return token != from.tokens.end() ? token->text : "";
}

/// The model's members that hold the vocabulary and the merges. They are written as text, for the scores'
/// sake.
std::string bulk_json(const Description& from) {
  const bool has_scores = from.model == Description::unigram;
  std::string text = has_scores ? "\"vocab\":[" : "\"vocab\":{";
  for (const tokenizer::Token& token : from.tokens) {
    const std::string name = Json(token.text).dump();
    text += has_scores ? concat("[", name, ",", tokenizer::write_score(from.scores[token.id]), "],")
                       : concat(name, ":", token.id, ",");
  }
  text.back() = has_scores ? ']' : '}';
  if (from.model != Description::bpe) return text;
  // `tokenizers` reads pairs only since version 0.20.
  const bool needs_pairs = std::ranges::any_of(from.merges, [](const tokenizer::Merge& merge) {
    return (merge.left + merge.right).find(' ') != std::string::npos || merge.left.starts_with("#version");
  });
  Json merges = Json::array();
  for (const tokenizer::Merge& merge : from.merges) {
    merges.push_back(needs_pairs ? Json::array({merge.left, merge.right})
                                 : Json(merge.left + " " + merge.right));
  }
  return text + ",\"merges\":" + merges.dump();
}

/// It spells out all that a class of Transformers and its settings did to the tokenizer.
std::string tokenizer_json(const Description& from) {
  Json file = Json::parse(from.stages);
  file["version"] = "1.0";
  std::vector<tokenizer::AddedToken> added = from.added;
  std::ranges::sort(added, {}, &tokenizer::AddedToken::id);
  Json& list = file["added_tokens"] = Json::array();
  for (const tokenizer::AddedToken& token : added) {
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
  return text + bulk_json(from) + "}}";
}

/// The special tokens that the files name, and those that training used in a role that they leave open.
std::map<std::string, std::string> special_tokens(const Description& from, const Vocabulary& vocabulary,
                                                  bool is_bert) {
  std::map<std::string, std::string> named = from.named;
  const auto fill = [&](const char* key, int32_t id) {
    if (id >= 0) named[key] = token_of(from, id);
  };
  fill("pad_token", vocabulary.padding);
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

/// Transformers finds either every named token in the text, or no special one. So the tokens that training
/// spelled out lose their names if it found others.
void keep_training_ids(std::map<std::string, std::string>& named, Description& description) {
  const auto is_spelled = [&](const auto& entry) {
    return std::ranges::count(description.added, entry.second, &tokenizer::AddedToken::text) == 0;
  };
  if (description.split_special) return;
  description.split_special = named.size() > named.count("unk_token") &&
                              std::ranges::all_of(named, is_spelled) &&
                              std::ranges::none_of(description.added, &tokenizer::AddedToken::special);
  if (!description.split_special) std::erase_if(named, is_spelled);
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

/// Where the files are; empty for the bytes tokenizer.
fs::path locate(const Context& context, Object& section) {
  const std::string type = section.text("type");
  if (type == "hub") return fetch::hub_folder(context, section.text("name"), fetch::HubFiles::tokenizer);
  if (type != "auto" && type != "bytes" && type != "bpe" && type != "wordpiece" && type != "sentencepiece" &&
      type != "huggingface") {
    throw section.unsupported("type", "it has no Hugging Face form");
  }
  fs::path path = section.text("path", "");
  std::error_code ignored;
  if (path.empty() || exists(path, ignored)) return path;
  if (path == "bytes") return {};
  if (fetch::is_hub_name(path.string()))
    return fetch::hub_folder(context, path.string(), fetch::HubFiles::tokenizer);
  throw section.error("path", "is ", path.string(), ", which is gone; put the run's tokenizer back there");
}

/// Loads it as the run did, to see that it is the same.
Vocabulary checked_vocabulary(const Context& context, Object& section, const fs::path& path, bool settings) {
  const std::string local = path.string();
  const std::string merges = section.text("merges", "");
  std::vector<Attribute> arguments;
  if (!path.empty()) arguments = {{"path", local}, {"settings", settings}};
  if (!merges.empty()) arguments.emplace_back("merges", merges);
  if (section.has("lowercase")) arguments.emplace_back("lowercase", section.flag("lowercase", false));
  const std::string own = section.text("type");
  const bool converts = own == "huggingface" || own == "bpe" || own == "wordpiece";
  const char* type = path.empty() ? "bytes" : converts ? "huggingface" : "auto";
  const Vocabulary vocabulary =
      Tokenizer(context.create_named(M3D_TOKENIZER_KIND, type, {arguments.data(), arguments.size()}))
          .vocabulary();
  const std::string saved = section.text("fingerprint");
  uint64_t fingerprint = 0;
  std::from_chars(saved.data(), saved.data() + saved.size(), fingerprint, 16);
  if (fingerprint != vocabulary.fingerprint) {
    throw bad_input(local, ": the tokenizer has changed since the run, so its ids would mean something else");
  }
  return vocabulary;
}

/// Files of templates come before those in `config`. Several go into `config`, which takes them by name.
void carry_chat_templates(const fs::path& folder, TokenizerFiles& result, Json& config) {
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
    config["chat_template"] = read_json(folder / "chat_template.json").value("chat_template", Json());
  }
}

/// Takes what lies beside a tokenizer's own file, and returns its tokenizer_config.json.
Json carry_over(const fs::path& folder, TokenizerFiles& result) {
  Json config = Json::object();
  if (folder.empty()) return config;
  std::error_code ignored;
  if (exists(folder / "tokenizer_config.json", ignored)) config = read_json(folder / "tokenizer_config.json");
  carry_chat_templates(folder, result, config);
  // Converters to other formats want it. Transformers reads tokenizer.json first.
  for (const char* name : {"tokenizer.model", "spiece.model"}) {
    if (exists(folder / name, ignored)) result.contents[name] = io::MappedFile(folder / name).bytes();
  }
  return config;
}

}  // namespace

TokenizerFiles tokenizer_files(const Context& context, const Checkpoint& checkpoint, bool is_bert) {
  const Json section = checkpoint.tokenizer();
  Object options(section, checkpoint.file(), "tokenizer");
  const fs::path path = locate(context, options);
  // The type `sentencepiece` has no such key.
  const bool settings = options.flag("settings", false);
  TokenizerFiles result{{}, checked_vocabulary(context, options, path, settings)};
  const Files files =
      path.empty() ? Files() : tokenizer::find_files(path, options.text("merges", ""), !settings);
  const auto lowercase =
      options.has("lowercase") ? std::optional(options.flag("lowercase", false)) : std::nullopt;
  Description description = path.empty() ? bytes_description() : tokenizer::parse(files, settings, lowercase);
  if (!description.named.contains("pad_token") && description.model != Description::wordpiece)
    result.vocabulary.padding = -1;

  if (!is_bert && !description.start.empty() && checkpoint.omits_start_tokens()) {
    Json stages = Json::parse(description.stages);
    stages["post_processor"] = nullptr;
    description.stages = stages.dump();
    description.start.clear();
  }

  auto named = special_tokens(description, result.vocabulary, is_bert);
  if (named.contains("bos_token")) result.beginning = description.id_of(named.at("bos_token"));
  keep_training_ids(named, description);
  Json config = carry_over(files.settings, result);
  update_config(description, named, is_bert, config);
  result.contents["tokenizer.json"] = tokenizer_json(description);
  result.contents["tokenizer_config.json"] = config.dump(2) + "\n";
  return result;
}

}  // namespace m3d::weights
