// The pre-tokenizers that split: scanners for the patterns of GPT-2, Llama 3 and Qwen 2, and the general
// ones.
#include "pre_tokenizers/splitter.hpp"

#include <m3d/support/text/utf8.hpp>

#include "text/characters.hpp"

namespace m3d::tokenizer {
namespace {

constexpr std::string_view llama3_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

bool is_line_break(char32_t code) { return code == '\n' || code == '\r'; }

/// Sorts characters into kinds by some of their properties. With none of them, the kind is `other`.
class Scanner : public Splitter {
 protected:
  static constexpr Properties other = 0;

  explicit Scanner(Properties mask = property::letter | property::number | property::space) : mask_(mask) {}

  Properties kind_of(char32_t code) const { return table_[code] & mask_; }
  /// The kind of the character at `at`, which moves past it.
  Properties take(std::string_view text, std::size_t& at) const {
    const auto byte = static_cast<unsigned char>(text[at]);
    if (byte >= 0x80) return kind_of(text::next_code_point(text, at));
    ++at;
    return kind_of(byte);
  }
  /// The end of the run of one kind that starts at `at`.
  std::size_t skip(std::string_view text, std::size_t at, Properties kind) const {
    for (std::size_t next = at; next < text.size() && take(text, next) == kind;) at = next;
    return at;
  }
  /// \s+(?!\S)|\s+ on a run of spaces: the last of several is left for the word that follows.
  static std::size_t spaces_end(std::string_view text, std::size_t begin, std::size_t end) {
    const std::size_t last = text::character_start(text, end - 1);
    return end < text.size() && last > begin ? last : end;
  }
  /// The length of 's, 't, 're, 've, 'm, 'll or 'd at the start of `text`, or 0.
  static std::size_t contraction(std::string_view text, bool any_case) {
    const auto letter = [&](std::size_t i) { return i < text.size() ? text[i] | (any_case ? 0x20 : 0) : 0; };
    const int first = letter(1);
    if (first == 's' || first == 't' || first == 'm' || first == 'd') return 2;
    if (((first == 'r' || first == 'v') && letter(2) == 'e') || (first == 'l' && letter(2) == 'l')) return 3;
    return any_case && text.starts_with("'ſ") ? 3 : 0;  // Case folding takes the long s for an s.
  }

 private:
  const Characters& table_ = characters();
  Properties mask_;
};

class PatternScanner : public Scanner {
 public:
  /// In the known patterns only spaces look ahead, and only a symbol joins what follows it.
  Cut cut(char32_t before, char32_t after) const override {
    const Properties left = kind_of(before);
    const Properties right = kind_of(after);
    const bool joins = left == other && (right == property::letter || is_line_break(after));
    return left == right || left == property::space || joins ? Cut::unknown : Cut::certain;
  }
};

class Gpt2Splitter final : public PatternScanner {
 public:
  Range next_word(std::string_view text, std::size_t begin) const override {
    return {begin, word_end(text, begin)};
  }

 private:
  std::size_t word_end(std::string_view text, std::size_t begin) const {
    if (text[begin] == '\'') {
      if (const std::size_t length = contraction(text.substr(begin), false)) return begin + length;
    }
    std::size_t at = begin + (text[begin] == ' ' && begin + 1 < text.size() ? 1 : 0);
    const Properties kind = take(text, at);
    const std::size_t end = skip(text, at, kind);
    return kind == property::space ? spaces_end(text, begin, end) : end;
  }
};

class Llama3Splitter final : public PatternScanner {
 public:
  explicit Llama3Splitter(int max_digits) : max_digits_(max_digits) {}

  Range next_word(std::string_view text, std::size_t begin) const override {
    return {begin, word_end(text, begin)};
  }

 private:
  std::size_t word_end(std::string_view text, std::size_t begin) const {
    if (text[begin] == '\'') {
      if (const std::size_t length = contraction(text.substr(begin), true)) return begin + length;
    }
    std::size_t at = begin;
    const Properties kind = take(text, at);
    if (kind == property::letter) return skip(text, at, kind);
    if (kind == property::number) return digits_end(text, at);

    std::size_t after_second = at;
    const Properties second = at < text.size() ? take(text, after_second) : property::space;
    if (second == property::letter && !is_line_break(text[begin])) return skip(text, after_second, second);
    if (kind == other || (text[begin] == ' ' && second == other)) {
      at = skip(text, at, other);
      while (at < text.size() && is_line_break(text[at])) ++at;
      return at;
    }
    const std::size_t end = skip(text, at, property::space);
    const std::size_t last_break = text.substr(begin, end - begin).find_last_of("\r\n");
    return last_break != std::string_view::npos ? begin + last_break + 1 : spaces_end(text, begin, end);
  }

  std::size_t digits_end(std::string_view text, std::size_t after_first) const {
    std::size_t end = after_first;
    std::size_t next = end;
    for (int i = 1; i < max_digits_ && next < text.size() && take(text, next) == property::number; ++i)
      end = next;
    return end;
  }

  int max_digits_;
};

/// Runs of one kind. Each character of the kind `single` is a word of its own, and spaces are dropped.
class RunSplitter final : public Scanner {
 public:
  RunSplitter(Properties mask, Properties single) : Scanner(mask), single_(single) {}

  Range next_word(std::string_view text, std::size_t begin) const override {
    for (std::size_t end = begin; end < text.size(); begin = end) {
      const Properties kind = take(text, end);
      if ((kind & property::space) == 0) return {begin, (kind & single_) != 0 ? end : skip(text, end, kind)};
    }
    return {begin, begin};
  }
  Cut cut(char32_t before, char32_t after) const override {
    const Properties left = kind_of(before);
    return left != kind_of(after) || (left & (single_ | property::space)) != 0 ? Cut::certain : Cut::harmless;
  }

 private:
  Properties single_;
};

class PunctuationMatcher final : public Matcher {
 public:
  Range find(std::string_view text, std::size_t from) const override {
    for (std::size_t end = from; end < text.size(); from = end) {
      if (table_.has(text::next_code_point(text, end), property::punctuation)) return {from, end};
    }
    return {from, from};
  }

 private:
  const Characters& table_ = characters();
};

/// Splits at the matches of a pattern, as Split::behavior says.
class DelimiterSplitter final : public Splitter {
 public:
  DelimiterSplitter(std::unique_ptr<Matcher> matcher, const Split& split, bool is_local)
      : matcher_(std::move(matcher)), behavior_(split.behavior), invert_(split.invert), is_local_(is_local) {}

  Range next_word(std::string_view text, std::size_t begin) const override {
    Piece piece = piece_at(text, begin);
    while (behavior_ == Split::removed && piece.is_delimiter) {
      begin = piece.end;
      if (begin == text.size()) return {begin, begin};
      piece = piece_at(text, begin);
    }
    const bool is_run = behavior_ == Split::contiguous;
    const bool takes_other =
        behavior_ == (piece.is_delimiter ? Split::merged_with_next : Split::merged_with_previous);
    while ((is_run || takes_other) && piece.end < text.size()) {
      const Piece next = piece_at(text, piece.end);
      if ((next.is_delimiter == piece.is_delimiter) != is_run) break;
      piece.end = next.end;
      if (takes_other) break;
    }
    return {begin, piece.end};
  }
  bool is_local() const override { return is_local_; }

 private:
  /// A match, or all the text up to the next.
  struct Piece {
    std::size_t end;
    bool is_delimiter;
  };
  Piece piece_at(std::string_view text, std::size_t begin) const {
    const Range match = matcher_->find(text, begin);
    return match.begin > begin ? Piece{match.begin, invert_} : Piece{match.end, !invert_};
  }

  std::unique_ptr<Matcher> matcher_;
  Split::Behavior behavior_;
  bool invert_;
  bool is_local_;
};

std::unique_ptr<Splitter> make_pattern_splitter(const Split& split, const std::string& source) {
  const bool is_regex = split.kind == Split::regex;
  if (is_regex && split.behavior == Split::isolated) {
    if (split.expression == gpt2_pattern) return std::make_unique<Gpt2Splitter>();
    if (split.expression == llama3_pattern) return std::make_unique<Llama3Splitter>(3);
    if (split.expression == qwen2_pattern) return std::make_unique<Llama3Splitter>(1);
  }
  return std::make_unique<DelimiterSplitter>(make_matcher({split.expression, is_regex}, source), split,
                                             !is_regex && is_one_character(split.expression));
}

}  // namespace

bool is_known_pattern(std::string_view expression) {
  return expression == gpt2_pattern || expression == llama3_pattern || expression == qwen2_pattern;
}

std::unique_ptr<Splitter> make_splitter(const Split& split, const std::string& source) {
  const auto runs = [](Properties mask, Properties single) {
    return std::make_unique<RunSplitter>(mask, single);
  };
  switch (split.kind) {
    case Split::regex:
    case Split::literal:
      return make_pattern_splitter(split, source);
    case Split::punctuation:
      return std::make_unique<DelimiterSplitter>(std::make_unique<PunctuationMatcher>(), split, true);
    case Split::each_digit:
      return runs(property::digit, property::digit);
    case Split::digit_runs:
      return runs(property::digit, 0);
    case Split::bert:
      return runs(property::space | property::punctuation, property::punctuation);
    case Split::whitespace:
      return runs(property::space, 0);
    case Split::word_runs:
      return runs(property::space | property::word, 0);
    default:
      return nullptr;
  }
}

}  // namespace m3d::tokenizer
