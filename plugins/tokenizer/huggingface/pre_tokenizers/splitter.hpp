// Splits text into the words that a model encodes one by one.
#pragma once

#include <memory>

#include "text/matcher.hpp"

namespace m3d::tokenizer {

inline constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view qwen2_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

/// One step of splitting.
class Splitter {
 public:
  virtual ~Splitter() = default;

  /// The first word from `begin` on, which is inside the text. It is empty only if none is left.
  virtual Range next_word(std::string_view text, std::size_t begin) const = 0;

  /// What a cut between two neighbouring characters does to the words.
  enum class Cut {
    unknown,   ///< It may change any of them.
    harmless,  ///< It adds a boundary, and changes nothing else.
    certain,   ///< Nothing: there is a boundary anyway.
  };
  virtual Cut cut(char32_t /*before*/, char32_t /*after*/) const { return Cut::unknown; }

  /// True if the two characters around a lone space decide whether words end there.
  virtual bool is_local() const { return true; }
};

/// True for the patterns of GPT-2, Llama 3 and Qwen 2, which match every character of any text.
bool is_known_pattern(std::string_view expression);

/// The known patterns have scanners of their own. Null for a step that rewrites words and splits none.
/// `source` is the file, for messages.
std::unique_ptr<Splitter> make_splitter(const Split& split, const std::string& source);

}  // namespace m3d::tokenizer
