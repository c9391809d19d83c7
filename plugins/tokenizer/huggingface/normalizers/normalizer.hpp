// Rewrites text before it is split.
#pragma once

#include "normalizers/character_normalizer.hpp"
#include "normalizers/charsmap.hpp"
#include "text/matcher.hpp"

namespace m3d::tokenizer {

class Normalizer {
 public:
  /// Memory that calls reuse.
  struct Buffers {
    std::array<std::string, 2> texts;
    CharacterNormalizer::Buffers characters;
  };

  explicit Normalizer(const Description& description);

  /// The rewritten text, which lies in `text` or in `buffers`. `first_bytes` counts the leading bytes that
  /// stem from the document's first character, before and after: Metaspace's scheme "first" asks for them.
  std::string_view apply(std::string_view text, std::size_t& first_bytes, Buffers& buffers) const;
  std::string apply(std::string_view text) const;

  /// True if no step looks at more than a character and its marks.
  bool is_by_character() const { return stages_.empty() || (stages_.size() == 1 && stages_[0].characters); }
  /// For such a normalizer: see CharacterNormalizer::is_isolated.
  bool is_isolated(char32_t code) const { return stages_.empty() || CharacterNormalizer::is_isolated(code); }
  /// True if the character stays one visible character, and no step looks past it.
  bool is_anchor(std::string character) const;

 private:
  /// One step, or several that look at one character at a time.
  struct Stage {
    NormalizerStep::Kind kind;
    std::string content;
    std::optional<CharacterNormalizer> characters;
    std::optional<Charsmap> charsmap;
    std::unique_ptr<Matcher> matcher;

    void apply(std::string_view text, std::size_t& first_bytes, CharacterNormalizer::Buffers& buffers,
               std::string& out) const;
  };

  std::vector<Stage> stages_;
};

}  // namespace m3d::tokenizer
