#include "common/tokenizer/load.hpp"

#include <m3d/support/io/file.hpp>

namespace m3d::tokenizer {
namespace {

Source read(const std::filesystem::path& path) { return {path.string(), read_tokenizer_text(path)}; }

Settings read_settings(const std::filesystem::path& folder, bool apply) {
  const auto optional = [&](const char* name) {
    std::error_code ignored;
    return !folder.empty() && exists(folder / name, ignored) ? read(folder / name) : Source{};
  };
  return {optional("tokenizer_config.json"), optional("special_tokens_map.json"),
          optional("added_tokens.json"), apply ? optional("config.json") : Source{}, apply};
}

}  // namespace

Description parse(const Files& files, bool apply_settings, std::optional<bool> lowercase) {
  const Settings settings = read_settings(files.settings, apply_settings);
  if (files.format == Files::sentencepiece) {
    return parse_sentencepiece({files.vocabulary, std::string(io::MappedFile(files.vocabulary).bytes())},
                               settings);
  }
  const Source file = read(files.vocabulary);
  if (files.format == Files::tokenizer_json) return parse_tokenizer_json(file, settings);
  if (files.format == Files::word_list) return parse_word_list(file, settings, lowercase);
  return parse_vocabulary_and_merges(file, read(files.merges), settings);
}

Description load(const Context& context, std::optional<Description::Model> model) {
  const Option path = context["path"];
  const Option merges = model != Description::wordpiece ? context["merges"] : Option();
  const Option lowercase = model != Description::bpe ? context["lowercase"] : Option();
  const bool apply_settings = context["settings"].boolean();
  const Files files = find_files(path.text(), merges ? merges.text() : "", !apply_settings);
  Description description =
      parse(files, apply_settings, lowercase ? std::optional(lowercase.boolean()) : std::nullopt);
  if (model && description.model != *model) {
    constexpr std::array<const char*, 4> types{"bpe", "wordpiece", "huggingface", "huggingface"};
    throw path.error("holds a tokenizer of type \"", types[description.model],
                     "\"; leave the type out to have it recognised");
  }
  if (lowercase && files.format != Files::word_list) {
    throw lowercase.error("applies only to a vocab.txt; ", description.source, " is not one");
  }
  if (files.format == Files::vocabulary_and_merges &&
      description.merges.size() + description.added.size() + 256 < description.tokens.size() / 100 * 99) {
    context.note(concat("warning: ", files.merges.string(), " has only ", description.merges.size(),
                        " merges for ", description.tokens.size(), " tokens; it may have been cut short"));
  }
  return description;
}

}  // namespace m3d::tokenizer
