// From a tokenizer's files to its description.
#pragma once

#include "description.hpp"
#include "loaders/files.hpp"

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
Description parse_vocab_txt(const Source& file, const Settings& settings = {},
                            std::optional<bool> lowercase = {});

/// Converts a SentencePiece model, whose text is binary.
Description parse_sentencepiece(const Source& file, const Settings& settings = {});

/// A tokenizer's files, and the options that they are read with.
struct Location {
  Files files;
  bool apply_settings = true;  ///< See Settings::apply.
  std::optional<bool> lowercase;
};

Description parse(const Location& location);

/// For the parsers: adds a merge, or one that is written as "left right".
void add_merge(Merge merge, Description& description);
void add_merge(std::string_view line, std::size_t place, Description& description);

/// The files that Transformers reads, for `m3d export`. It parses the files again. `vocabulary` has the
/// special ids that training used, and `flags` are as in m3d_tokenizer_export.
TokenizerFiles files_for_transformers(const Location& location, const Vocabulary& vocabulary, uint64_t flags);

}  // namespace m3d::tokenizer
