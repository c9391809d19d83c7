// The last pass over a line: entities, white space, and the punctuation around what was removed.
#include <cstring>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/utf8.hpp>

#include "passes.hpp"

namespace m3d::wikitext {
namespace {

/// 0xC2 starts the no-break space and the soft hyphen.
constexpr text::ByteSet character_stops = text::ByteSet("&\xC2").with_controls();

constexpr std::u32string_view separators = U",;:、，；：";
constexpr std::u32string_view terminators = U".!?。！？";
/// Each opener is above its closer.
constexpr std::u32string_view openers = U"([（“«「『〈《【";
constexpr std::u32string_view closers = U")]）”»」』〉》】";

/// True for the scripts and punctuation that are written without spaces.
bool is_unspaced(char32_t code) {
  return (code >= 0x2E80 && code <= 0x9FFF) || (code >= 0xFF00 && code <= 0xFF9F);
}

class Tidier {
 public:
  Tidier(std::string_view block, std::string& out) : rest_(block), out_(out) {}

  void run() {
    while (true) {
      const size_t stop = character_stops.find(rest_);
      out_.append(rest_.data(), stop);
      rest_.remove_prefix(stop);
      if (rest_.empty()) break;
      if (rest_.front() == hole) {
        close_hole();
      } else if (starts_with_omission(rest_)) {
        on_omission();
      } else if (const std::optional<Entity> entity =
                     rest_.front() == '&' ? read_entity(rest_) : std::nullopt) {
        rest_.remove_prefix(entity->size);
        put(entity->code);
      } else if (const char32_t code = take(); code != '\n' || !is_unspaced(last()) || !is_unspaced(next())) {
        put(code);
      }
    }
    collapse_spaces();
  }

 private:
  /// The punctuation and white space on both sides of a hole.
  struct Gap {
    char32_t separator = 0;  ///< The first.
    bool spaced = false;
  };

  char32_t next() const { return text::first_code_point(rest_); }
  char32_t last() const { return text::last_code_point(out_); }
  char32_t take() {
    size_t at = 0;
    const char32_t code = text::next_code_point(rest_, at);
    rest_.remove_prefix(at);
    return code;
  }
  void drop_last() { out_.resize(text::character_start(out_, out_.size() - 1)); }

  void put(char32_t code) {
    const bool is_space = code == '\t' || code == '\n' || code == '\r' || code == 0xA0 || code == 0x202F ||
                          (code >= 0x2002 && code <= 0x200A);
    const bool is_invisible = code < ' ' || (code >= 0x7F && code < 0xA0) || code == 0xAD || code == 0x200B ||
                              code == 0x200E || code == 0x200F || code == 0x2060;
    if (is_space) {
      out_ += ' ';
    } else if (!is_invisible) {
      text::append_utf8(out_, code);
    }
  }

  /// Takes the spaces, separators and further holes on both sides into `gap`.
  void widen(Gap& gap) {
    while (last() == ' ' || is_in(separators, last())) {
      if (last() == ' ') gap.spaced = true;
      if (last() != ' ') gap.separator = last();
      drop_last();
    }
    while (!rest_.empty() && !starts_with_omission(rest_) && (next() <= ' ' || is_in(separators, next()))) {
      const char32_t code = take();
      if (code <= ' ' && code != static_cast<char32_t>(hole)) gap.spaced = true;
      if (code > ' ' && gap.separator == 0) gap.separator = code;
    }
  }

  /// Removes the brackets or quotes around `gap`, if they hold nothing else.
  bool drop_empty_pair(const Gap& gap) {
    // "({{IPA|a}} or {{IPA|b}})" leaves only the conjunction.
    if (next() == ')' && out_.ends_with("(or")) out_.resize(out_.size() - 2);
    const size_t opener = openers.find(last());
    const bool is_pair = opener != std::u32string_view::npos
                             ? next() == closers[opener]
                             : last() == '"' && next() == '"' && !gap.spaced && gap.separator == 0;
    if (is_pair) {
      drop_last();
      take();
    }
    return is_pair;
  }

  /// German closes a quotation with the mark that opens one in English, and then no space precedes it.
  bool ends_with_opener() const {
    const size_t quote = last() == U'“' || last() == U'«' ? text::character_start(out_, out_.size() - 1) : 0;
    return is_in(openers, last()) && (quote == 0 || out_[quote - 1] == ' ' || out_[quote - 1] == '(');
  }

  void close_hole() {
    Gap gap;
    for (widen(gap); drop_empty_pair(gap); widen(gap)) gap = {};
    const bool ends_sentence =
        is_in(terminators, next()) &&
        (rest_.size() == 1 || !(text::is_letter(rest_[1]) || text::is_digit(rest_[1])));
    if (ends_sentence && (out_.empty() || (gap.spaced && is_in(terminators, last())))) {
      take();
    } else if (!out_.empty() && !ends_with_opener() && !is_in(closers, next()) && !ends_sentence) {
      if (gap.separator != 0) text::append_utf8(out_, gap.separator);
      if (gap.spaced && !(is_unspaced(last()) && is_unspaced(next()))) out_ += ' ';
    }
  }

  /// An omission is harmless right after a sentence, as a footnote is, or as an entire item in brackets.
  void on_omission() {
    const std::string_view run = rest_.substr(0, blanks.skip(rest_));
    rest_.remove_prefix(run.size());
    const bool is_item = is_in(U")）,;、，；", next()) && opens_item_in_brackets(out_);
    const bool is_footnote = !is_item && ends_as_sentence(out_) && !continues_sentence(rest_);
    if (!is_item && !is_footnote) out_ += run.substr(0, omission_bytes);
    if (run.find_first_of(" \t\n") != text::npos && !(is_unspaced(last()) && is_unspaced(next())))
      out_ += ' ';
    if (is_item) close_hole();
  }

  void collapse_spaces() {
    if (memmem(out_.data(), out_.size(), "  ", 2) != nullptr) {
      out_.erase(std::unique(out_.begin(), out_.end(), [](char a, char b) { return a == ' ' && b == ' '; }),
                 out_.end());
    }
    if (out_.ends_with(' ')) out_.pop_back();
    if (out_.starts_with(' ')) out_.erase(0, 1);
  }

  std::string_view rest_;
  std::string& out_;
};

}  // namespace

void tidy(std::string_view block, std::string& line) {
  line.clear();
  Tidier(block, line).run();
}

}  // namespace m3d::wikitext
