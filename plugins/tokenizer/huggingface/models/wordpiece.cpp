// WordPiece (Devlin et al., 2019), and the model that knows only whole words.
#include <algorithm>
#include <array>
#include <m3d/support/text/utf8.hpp>
#include <unordered_map>

#include "models/model.hpp"

namespace m3d::tokenizer {
namespace {

/// Tokens by their text, which lies elsewhere.
struct Pieces {
  std::unordered_map<std::string_view, int32_t> ids;
  std::array<uint16_t, 256> longest{};  ///< In bytes, by first byte.

  void add(std::string_view text, int32_t id) {
    if (text.empty()) return;
    ids[text] = id;
    uint16_t& length = longest[static_cast<unsigned char>(text[0])];
    length = std::max(length, static_cast<uint16_t>(text.size()));
  }

  /// Removes the longest token from the start of `word` and returns its id, or -1.
  int32_t take(std::string_view& word) const {
    std::size_t end = text::character_start(word, longest[static_cast<unsigned char>(word[0])]);
    for (; end > 0; end = text::character_start(word, end - 1)) {
      const auto found = ids.find(word.substr(0, end));
      if (found == ids.end()) continue;
      word.remove_prefix(end);
      return found->second;
    }
    return -1;
  }
};

class WordPiece final : public Model {
 public:
  explicit WordPiece(const Description& description)
      : tokens_(description.tokens), max_word_characters_(description.max_word_characters) {
    const std::string& prefix = description.continuation;
    starts_.ids.reserve(tokens_.size());
    for (const Token& token : tokens_) {
      const std::string_view text = token.text;
      starts_.add(text, token.id);
      if (description.model == Description::wordpiece && text.starts_with(prefix)) {
        continuations_.add(text.substr(prefix.size()), token.id);
      }
    }
    const std::string unknown = description.unknown.value_or("[UNK]");
    const auto found = starts_.ids.find(unknown);
    if (found == starts_.ids.end()) {
      throw bad_input(description.source, ": the vocabulary needs the token ", in_quotes(unknown),
                      " for unknown words");
    }
    unknown_ = found->second;
  }

  std::size_t encode(std::string_view word, std::vector<int32_t>& ids) const override {
    const std::size_t first = ids.size();
    if (append_pieces(word, ids)) return 0;
    ids.resize(first);
    ids.push_back(unknown_);
    return word.size();
  }

 private:
  bool append_pieces(std::string_view word, std::vector<int32_t>& ids) const {
    const std::size_t continued = std::count_if(word.begin(), word.end(), text::is_continuation);
    if (word.size() - continued > max_word_characters_) return false;
    for (const Pieces* pieces = &starts_; !word.empty(); pieces = &continuations_) {
      ids.push_back(pieces->take(word));
      if (ids.back() < 0) return false;
    }
    return true;
  }

  std::vector<Token> tokens_;
  Pieces starts_;
  Pieces continuations_;  ///< Without their prefix.
  std::size_t max_word_characters_;
  int32_t unknown_ = -1;
};

}  // namespace

std::unique_ptr<Model> make_wordpiece(const Description& description) {
  return std::make_unique<WordPiece>(description);
}

}  // namespace m3d::tokenizer
