// Runs the steps that turn normalized text into words.
#pragma once

#include "models/model.hpp"

namespace m3d::tokenizer {

class PreTokenizer {
 public:
  PreTokenizer(const Description& description, const Model& model);

  /// Calls `visit(word)` for each word of a text that is not empty. See Normalizer::apply for `first_bytes`.
  template <class Visit>
  void split(std::string_view text, std::size_t first_bytes, const Visit& visit) const {
    run(steps_, text, first_bytes, visit);
  }

  /// True if a step treats the document's first word differently.
  bool needs_first_char() const { return needs_first_char_; }
  /// True if the words on each side of two neighbouring characters never depend on the other side,
  /// given that no step needs `first_bytes`.
  bool always_splits(char32_t before, char32_t after) const;
  /// Appends what the leading steps make of a text, as far as they are local. Later ones see only these
  /// words, so they cannot undo a split. False if one of them needs `first_bytes`.
  bool append_local_words(std::string_view text, std::size_t first_bytes,
                          std::vector<std::string>& words) const;

 private:
  struct Step {
    Split split;
    std::unique_ptr<Splitter> splitter;  ///< Null for a step that rewrites each word.
  };

  static std::string rewrite(const Split& split, std::string_view word, std::size_t& first_bytes);

  template <class Visit>
  static void run(std::span<const Step> steps, std::string_view text, std::size_t first_bytes,
                  const Visit& visit) {
    if (steps.empty()) return visit(text);
    const Splitter* splitter = steps[0].splitter.get();
    if (splitter == nullptr) {
      const std::string rewritten = rewrite(steps[0].split, text, first_bytes);
      return run(steps.subspan(1), rewritten, first_bytes, visit);
    }
    for (Range range{0, 0}; range.end < text.size();) {
      range = splitter->next_word(text, range.end);
      const std::string_view word(text.data() + range.begin, range.end - range.begin);
      if (word.empty()) break;
      if (steps.size() == 1) {
        visit(word);
      } else {
        run(steps.subspan(1), word, first_bytes - std::min(first_bytes, range.begin), visit);
      }
    }
  }

  std::vector<Step> steps_;
  bool needs_first_char_ = false;
};

}  // namespace m3d::tokenizer
