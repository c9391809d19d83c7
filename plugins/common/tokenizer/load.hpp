// From a tokenizer's files to its description.
#pragma once

#include "common/tokenizer/description.hpp"
#include "common/tokenizer/files.hpp"

namespace m3d::tokenizer {

/// A file's name, for messages, and its text. The text is empty if there is no such file.
struct Source {
  std::string name;
  std::string text;
};

/// The files that Hugging Face `transformers` saves beside a vocabulary.
struct Settings {
  Source config;          ///< tokenizer_config.json
  Source special_tokens;  ///< special_tokens_map.json
  Source added_tokens;    ///< added_tokens.json
  Source model_config;    ///< config.json
  /// As Transformers applies them. Otherwise they add no step and no token to a tokenizer.json, and only
  /// what a vocabulary leaves open to the older formats.
  bool apply = true;
};

Description parse_tokenizer_json(const Source& file, const Settings& settings = {});

Description parse_vocabulary_and_merges(const Source& vocabulary, const Source& merges,
                                        const Settings& settings = {});

/// vocab.txt. Without `lowercase`, the settings decide, else whether the vocabulary has capitals.
Description parse_word_list(const Source& file, const Settings& settings = {},
                            std::optional<bool> lowercase = {});

/// Converts a SentencePiece model, whose text is binary.
Description parse_sentencepiece(const Source& file, const Settings& settings = {});

/// See Settings::apply for `apply_settings`.
Description parse(const Files& files, bool apply_settings, std::optional<bool> lowercase);

/// Reads the files that a tokenizer's options name, which must hold `model` if it is given.
Description load(const Context& context, std::optional<Description::Model> model = {});

/// For the parsers: adds a merge, or one that is written as "left right".
void add_merge(Merge merge, Description& description);
void add_merge(std::string_view line, std::size_t place, Description& description);

}  // namespace m3d::tokenizer
