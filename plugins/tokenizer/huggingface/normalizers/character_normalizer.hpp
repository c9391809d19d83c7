// The normalizers that look at one character and its marks: Unicode's normal forms, case, accents and BERT's
// cleaning.
#pragma once

#include <array>

#include "description.hpp"
#include "text/characters.hpp"

namespace m3d::tokenizer {

class CharacterNormalizer {
 public:
  /// Memory that calls reuse.
  struct Buffers {
    std::vector<char32_t> codes;
    std::vector<char32_t> spare;
  };

  explicit CharacterNormalizer(std::vector<NormalizerStep::Kind> steps);

  /// Appends the rewritten text.
  void apply(std::string_view text, Buffers& buffers, std::string& out) const;

  /// True if the character is kept, and its rewriting neither affects nor depends on its neighbours,
  /// as long as the next character is of this sort too.
  static bool is_isolated(char32_t code);

 private:
  /// Rewrites buffers.codes.
  void rewrite(Buffers& buffers) const;

  std::vector<NormalizerStep::Kind> steps_;
  /// What an isolated ASCII character becomes. 0 means the slow path.
  std::array<char, 256> ascii_{};
};

}  // namespace m3d::tokenizer
