// Reads a tokenizer's files, and calls the parser of their format.
#include "loaders/load.hpp"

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

Description parse(const Location& location) {
  const Files& files = location.files;
  const Settings settings = read_settings(files.settings, location.apply_settings);
  if (files.format == Files::sentencepiece) {
    return parse_sentencepiece({files.vocabulary, std::string(io::MappedFile(files.vocabulary).bytes())},
                               settings);
  }
  const Source file = read(files.vocabulary);
  if (files.format == Files::tokenizer_json) return parse_tokenizer_json(file, settings);
  if (files.format == Files::vocab_txt) return parse_vocab_txt(file, settings, location.lowercase);
  return parse_vocabulary_and_merges(file, read(files.merges), settings);
}

}  // namespace m3d::tokenizer
