// Which class Transformers' AutoTokenizer picks.
#include <fnmatch.h>

#include "loaders/classes.hpp"

namespace m3d::tokenizer {
namespace {

struct Registration {
  std::string_view model_type;
  std::string_view name;  ///< Empty for the class that takes the files as they are.
  bool overrules;         ///< These models are published with the wrong tokenizer_class.
};
#include "loaders/model_types.inc"

constexpr const char* settings_hint = "tokenizer.settings = false uses the tokenizer's own file as it is";

/// As in TokenizerClass::name.
std::string short_name(std::string name) {
  for (const std::string_view ending : {"Fast", "Tokenizer"}) {
    if (name.ends_with(ending)) name.erase(name.size() - ending.size());
  }
  const bool generic =
      name == "PreTrained" || name == "TokenizersBackend" || name == "PythonBackend" || name == "Bloom";
  return generic ? "" : name;
}

/// A class's name, and the key that it comes from.
struct Choice {
  std::string name;
  Object file;
  std::string key;
};

bool is_classless_repository(const ParsedSettings& settings) {
  const std::string folder = std::filesystem::path(settings.files.model_config.name).parent_path().filename();
  return std::ranges::any_of(classless_repositories, [&](const char* pattern) {
    return fnmatch(pattern, folder.c_str(), FNM_CASEFOLD) == 0;
  });
}

Choice choose_name(const Draft& draft, const ParsedSettings& settings) {
  Object model = settings.model_config();
  const auto* entry =
      std::ranges::find(registrations, model.text("model_type", ""), &Registration::model_type);
  const bool is_registered = entry != std::end(registrations);
  Choice registered{std::string(is_registered ? entry->name : ""), model, "model_type"};

  Object holder = settings.config().has("tokenizer_class") ? settings.config() : model;
  if (!holder.has("tokenizer_class")) return registered;
  Choice declared{short_name(holder.text("tokenizer_class")), holder, "tokenizer_class"};
  const Json* code = settings.config().find("auto_map");
  if (code != nullptr && (code->is_array() || code->contains("AutoTokenizer"))) return declared;
  if (is_registered && (entry->overrules || entry->name.empty())) return registered;
  if (declared.name == "Llama" && draft.file.dump().find("\"ByteLevel\"") != std::string::npos)
    declared.name = "";
  return declared;
}

}  // namespace

const TokenizerClass* choose_class(const Draft& draft, const ParsedSettings& settings) {
  if (!settings.files.apply) return nullptr;
  for (const char* key : {"fix_mistral_regex", "fast_tokenizer_files"}) {
    const Json* value = settings.config().find(key);
    if (value != nullptr && *value != false) throw settings.config().unsupported(key, settings_hint);
  }
  const Choice choice = choose_name(draft, settings);
  if (choice.name.empty() || is_classless_repository(settings)) return nullptr;
  const TokenizerClass* chosen = find_class(choice.name);
  if (chosen == nullptr) throw choice.file.unsupported(choice.key, settings_hint);
  if (chosen->model == draft.description.model) return chosen;
  // The class would not even look at a file of another format.
  if (choice.key == "model_type" && draft.format != Files::tokenizer_json) return nullptr;
  throw choice.file.error(choice.key, "makes Transformers use ", choice.name,
                          "Tokenizer, which does not fit the model in ", draft.description.source,
                          "; set tokenizer_class to \"PreTrainedTokenizerFast\" in tokenizer_config.json");
}

}  // namespace m3d::tokenizer
