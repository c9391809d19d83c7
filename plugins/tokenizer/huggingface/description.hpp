// A tokenizer as plain data, whichever files it came from.
#pragma once

#include <cstdint>
#include <m3d/support/text/words.hpp>
#include <m3d/tokenizer.hpp>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace m3d::tokenizer {

constexpr int id_bits = 21;
constexpr int32_t max_tokens = (1 << id_bits) - 1;
constexpr std::size_t max_merges = (1 << 22) - 1;
constexpr std::size_t max_token_bytes = 4096;
constexpr std::size_t max_added_bytes = 4 << 20;
constexpr std::size_t max_steps = 32;  ///< Of normalizers, and of pre-tokenizers.

struct Token {
  std::string text;
  int32_t id = 0;
};

struct Merge {
  std::string left;
  std::string right;
  std::size_t place = 0;  ///< Its line in merges.txt, or its index in tokenizer.json.
};

/// A token that is found in the text before the text is split into words.
struct AddedToken {
  std::string text;
  int32_t id = 0;
  bool single_word = false;  ///< Not next to a word's character.
  bool strip_left = false;   ///< `lstrip`: its match includes the spaces before it.
  bool strip_right = false;
  bool normalized = false;  ///< It is looked for after normalization.
  bool special = false;
};

/// SentencePiece's symbol for a space.
inline constexpr std::string_view metaspace_symbol = "▁";

/// What to look for in text.
struct Pattern {
  std::string text;
  bool is_regex = false;
};

// Fingerprints hold the numbers of the enumerators below, so new ones go last.

/// One step of normalization.
struct NormalizerStep {
  enum Kind : uint8_t {
    clean,
    pad_ideographs,
    strip_accents,
    strip_marks,
    lowercase,
    nfc,
    nfd,
    nfkc,
    nfkd,
    // From here on, a step looks at more than a character and its marks.
    precompiled,
    replace,
    prepend,
    strip_left,
    strip_right
  } kind = clean;
  std::string content;  ///< The character map, the replacement or the prefix.
  Pattern pattern;
};

/// One step of pre-tokenization.
struct Split {
  enum Kind : uint8_t {
    regex,
    each_digit,
    digit_runs,
    prefix_space,
    byte_level,  ///< Writes each byte as a visible character.
    bert,
    literal,
    punctuation,
    whitespace,
    word_runs,  ///< Runs of word characters, and runs of symbols.
    metaspace   ///< Writes each space as `expression`.
  } kind = regex;
  std::string expression;
  /// What becomes of the matches of `regex`, `literal` and `punctuation`.
  enum Behavior : uint8_t {
    isolated,
    removed,
    merged_with_previous,
    merged_with_next,
    contiguous
  } behavior = isolated;
  bool invert = false;
  /// Which words `metaspace` puts its symbol before.
  enum Prepend : uint8_t { always, first, never } prepend = always;
};

/// One step from tokens back to text.
struct DecoderStep {
  enum Kind : uint8_t {
    byte_level,
    wordpiece,
    metaspace,
    suffix,
    replace,
    byte_fallback,
    fuse,
    strip
  } kind = fuse;
  Pattern pattern;       ///< The prefix, symbol, suffix or text that it acts on.
  std::string content;   ///< For `replace`.
  bool cleanup = false;  ///< No space before a full stop and the like, or for `metaspace` at the start.
  int32_t left = 0;      ///< How many characters `strip` takes.
  int32_t right = 0;
};

struct Description {
  enum Model : uint8_t { bpe, wordpiece, unigram, word_level } model = bpe;
  std::string source;        ///< The vocabulary's file, for messages.
  std::string merge_source;  ///< What a message puts before Merge::place.
  std::vector<Token> tokens;
  std::vector<AddedToken> added;
  bool split_special = false;  ///< A special token in the text is ordinary text.
  std::vector<NormalizerStep> normalizers;
  std::vector<Split> splits;
  std::vector<DecoderStep> decoders;
  std::optional<std::string> unknown;
  bool byte_fallback = false;  ///< A character with no token becomes tokens such as <0x0A>.
  std::vector<int32_t> start;  ///< What goes before a text.
  /// All of this as a tokenizer.json, less the vocabulary, the merges and the added tokens.
  std::string stages;

  /// The special tokens by keys such as "eos_token". The text is empty where the files say that there is
  /// none.
  std::map<std::string, std::string> named;
  std::vector<std::string> extra_special;
  bool guess_padding = true;  ///< If none is named, a token such as <pad> pads.

  // BPE
  std::vector<Merge> merges;
  bool ignore_merges = false;  ///< A word that is a token is not built from merges.
  bool fuse_unknown = false;
  std::string subword_prefix;      ///< Before each character of a word but the first.
  std::string end_of_word_suffix;  ///< After its last character.

  // WordPiece
  std::string continuation = "##";
  std::size_t max_word_characters = 100;

  // Unigram
  std::vector<double> scores;  ///< By id.
  int32_t unknown_id = -1;

  bool ends_with(Split::Kind kind) const { return !splits.empty() && splits.back().kind == kind; }
  /// The id of a token, added or not, or -1. It takes linear time.
  int32_t id_of(std::string_view text) const;
};

/// The size, the special ids and the fingerprint. It throws if a limit is passed or two tokens share an id.
Vocabulary summarize(const Description& description);

/// Throws unless `id` lies in [0, count).
void require_id(int32_t id, std::size_t count);

}  // namespace m3d::tokenizer
