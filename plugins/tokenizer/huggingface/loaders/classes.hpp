// Transformers' tokenizer classes. A class keeps only the vocabulary of a tokenizer's files, and builds the
// other stages itself from tokenizer_config.json.
#pragma once

#include "loaders/settings.hpp"

namespace m3d::tokenizer {

/// A tokenizer as its own file has it, before the settings are applied.
struct Draft {
  Description description;  ///< With its vocabulary, added tokens and default special tokens, but no stages.
  Files::Format format = Files::tokenizer_json;
  Json file = Json::object();  ///< The stages, as in tokenizer.json.
  std::string charsmap;        ///< SentencePiece's character map in base64, if there is one.
  /// Special tokens with no role. They give way to a list in tokenizer_config.json.
  std::vector<AddedToken> extra_special;
  bool never_normalize_added = false;
};

struct TokenizerClass {
  /// Which special tokens it puts around a text.
  enum PostProcessor : uint8_t { as_file, as_flags, bert, roberta, bos_and_eos, eos_after, whisper };

  std::string_view name;  ///< Without "Tokenizer".
  Description::Model model;
  std::array<std::string_view, role_keys.size()> special_tokens;
  /// Replaces the stages. The special tokens are in Description::named by then.
  void (*describe)(Object& config, Draft& draft);
  PostProcessor post_processor;
};

/// The class that AutoTokenizer picks. Null if it takes the files as they are, or the settings do not apply.
/// It throws for a class that m3d cannot match.
const TokenizerClass* choose_class(const Draft& draft, const ParsedSettings& settings);

/// Applies the class and the settings, and reads the stages.
Description build_description(Draft draft, const ParsedSettings& settings, const TokenizerClass* chosen);

/// Null if m3d does not know the name.
const TokenizerClass* find_class(std::string_view name);

// Parts of classes, which the parsers of files without stages use too.

void describe_gpt2(Object& config, Draft& draft);
void describe_bert(Object& config, Draft& draft);
Json make_sequence(const char* list_key, std::vector<Json> steps);
Json make_replace(const Pattern& pattern, std::string_view content);
Json make_precompiled(const Draft& draft);
Json make_metaspace(std::string_view prepend_scheme, bool split);
Json make_split(const Pattern& pattern, std::string_view behavior, bool invert = false);
/// The decoder of a SentencePiece model with byte fallback.
Json make_sentencepiece_decoder(bool strip_first_space);

}  // namespace m3d::tokenizer
