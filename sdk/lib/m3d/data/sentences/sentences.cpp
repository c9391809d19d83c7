// A full stop is ambiguous, so the words on both sides of it decide. Other marks need less care.
#include <utf8proc.h>

#include <m3d/data/sentences/sentences.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/utf8.hpp>

namespace m3d::sentences {
namespace {

using text::npos;

/// These end a sentence if white space follows, and the next that end one even without it.
constexpr std::u32string_view spaced_marks = U".!?…‼⁇⁈⁉؟۔։።";
constexpr std::u32string_view unspaced_marks = U"。！？｡．।॥။";
/// No sentence ends between a Japanese bracket and its closer.
constexpr std::u32string_view wide_openers = U"「『（《〈【";
constexpr std::u32string_view wide_closers = U"」』）》〉】";
/// The ASCII marks, and the first bytes of all the others above.
constexpr text::ByteSet stops(".!?\xD6\xD8\xDB\xE0\xE1\xE2\xE3\xEF");

/// Abbreviations that lead into the next word, so that no sentence ends with them.
constexpr std::string_view leading =
    "Mr Mrs Ms Mx Messrs Mme Mlle Dr Drs Prof Rev Fr Hon Gov Sen Rep Pres Gen Col Maj Capt Cmdr Lt Sgt Cpl "
    "Pvt Adm Brig Supt Mt Ft Ste Sra Srta Dra Hr e.g E.g i.e I.e cf Cf vs v viz approx ca c esp incl lit "
    "pron transl trans fl z.B bzw vgl sog ggf им ул проф св";
/// Abbreviations that lead into a number.
constexpr std::string_view numbering =
    "No no Nos nos Nr Vol vol Vols vols Fig fig Figs figs Eq eq p pp Ch ch chap Sec sec Art art Op op para "
    "Ref ref est Jan Feb Mar Apr Jun Jul Aug Sep Sept Oct Nov Dec b d r S Bd Abb pág стр рис т с";
/// Abbreviations that end a sentence only if the next word is one that sentences start with.
constexpr std::string_view ambiguous =
    "St Jr Sr Inc Ltd Co Corp Bros Dept Univ Ave Blvd Rd Esq etc al ed eds ibid Ph.D Calif Mass Fla sp spp "
    "var "
    "usw др г гг";
constexpr std::string_view starters =
    "A According After Also Although An And Another As At Because Before Both But By Despite During Each For "
    "From He Her Here His How However I If In It Its Later Many Meanwhile Most My Of On Once One Other Our "
    "She "
    "Since So Some Such That The Their Then There Therefore These They This Those Though Thus To Today Under "
    "Unlike We What When Where Which While Who Why With Yet You Der Die Das Er Es Sie Im Il Elle Les Он Она "
    "Это";
/// German writes "am 3. Mai" and "im 19. Jahrhundert".
constexpr std::string_view after_ordinals =
    "Januar Februar März April Mai Juni Juli August September Oktober November Dezember Jahrhundert "
    "Jahrhunderts";

bool is_in(std::u32string_view set, char32_t code) { return set.find(code) != npos; }
utf8proc_category_t category(char32_t code) { return utf8proc_category(static_cast<utf8proc_int32_t>(code)); }
bool is_letter(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_LO;
}
bool is_space(char32_t code) {
  if (code < 0x80) return text::is_space(static_cast<char>(code));
  return code == 0x85 || (category(code) >= UTF8PROC_CATEGORY_ZS && category(code) <= UTF8PROC_CATEGORY_ZP);
}
bool is_mark(char32_t code) { return is_in(spaced_marks, code) || is_in(unspaced_marks, code); }
bool is_quote(char32_t code) { return code == '"' || code == '\'' || category(code) == UTF8PROC_CATEGORY_PI; }
bool is_opener(char32_t code) { return is_quote(code) || category(code) == UTF8PROC_CATEGORY_PS; }
bool is_closer(char32_t code) {
  return category(code) == UTF8PROC_CATEGORY_PE || category(code) == UTF8PROC_CATEGORY_PF;
}

/// The position after the characters from `at` on that pass `test`.
template <class Test>
size_t skip(std::string_view text, size_t at, const Test& test) {
  for (size_t next = at; at < text.size() && test(text::next_code_point(text, next));) at = next;
  return at;
}

/// The end of `text` whose characters pass `test`.
template <class Test>
std::string_view tail(std::string_view text, const Test& test) {
  size_t start = text.size();
  while (start > 0 && test(text::last_code_point(text.substr(0, start))))
    start = text::character_start(text, start - 1);
  return text.substr(start);
}

/// True for "J", "U.S" and "a.m": single letters that have a case, with stops between them.
bool is_initials(std::string_view word) {
  for (size_t at = 0; at < word.size();) {
    const utf8proc_category_t kind = category(text::next_code_point(word, at));
    if (kind != UTF8PROC_CATEGORY_LU && (kind != UTF8PROC_CATEGORY_LL || word.find('.') == npos))
      return false;
    if (at < word.size() && word[at++] != '.') return false;
  }
  return !word.empty();
}

/// Whether a full stop ends the sentence `before` it. `after` starts at the next word.
bool stop_ends(std::string_view before, std::string_view after) {
  const std::string_view word = tail(before, [](char32_t code) {
    return !is_space(code) && !is_opener(code) && code != '-' && code != U'–' && code != U'—';
  });
  const std::string_view next = after.substr(0, skip(after, 0, is_letter));
  const bool is_possessive = word == "s" && word.size() < before.size();
  if (is_possessive) return true;
  if (text::is_among<leading>(word)) return false;
  const auto is_one_letter = [](std::string_view letters) {
    return letters.size() == 1 && text::is_letter(letters[0]);
  };
  if (is_one_letter(word) && is_one_letter(next) && after.substr(1).starts_with('.')) return false;  // z. B.
  if (text::is_among<numbering>(word) && !after.empty() && text::is_digit(after.front())) return false;
  if (!word.empty() && word.size() <= 2 && text::is_digit(word.front()) && text::is_digit(word.back())) {
    const bool numbers_an_item = word.size() == before.size();
    return !numbers_an_item && !text::is_among<after_ordinals>(next);
  }
  if (is_initials(word) || text::is_among<ambiguous>(word)) {
    return text::is_among<starters>(next) && !after.substr(next.size()).starts_with('.');
  }
  return true;
}

class LineSplitter {
 public:
  LineSplitter(std::string_view line, std::vector<std::string_view>& sentences)
      : line_(line), sentences_(sentences), start_(skip(line, 0, is_space)) {}

  void run() {
    for (size_t at = stops.find(line_); at < line_.size(); at = stops.find(line_, at)) {
      const size_t mark = at;
      const char32_t code = text::next_code_point(line_, at);
      if (is_mark(code)) {
        at = on_mark(mark, code);
      } else if (const size_t kind = wide_openers.find(code); kind != npos) {
        enter_brackets(at, wide_closers[kind]);
      }
    }
    const std::string_view last = line_.substr(start_);
    if (!last.empty()) sentences_.push_back(last.substr(0, last.size() - tail(last, is_space).size()));
  }

 private:
  /// A bracket that is not closed soon is ignored.
  void enter_brackets(size_t at, char32_t closer) {
    constexpr size_t longest_bytes = 600;
    std::string encoded;
    text::append_utf8(encoded, closer);
    const size_t found = line_.substr(at, longest_bytes).find(encoded);
    if (found != npos) bracket_end_ = std::max(bracket_end_, at + found + encoded.size());
  }

  /// Looks at the run of marks at `mark`, and returns the position after it.
  size_t on_mark(size_t mark, char32_t code) {
    const bool unspaced = is_in(unspaced_marks, code);
    const size_t marks_end = skip(line_, mark, is_mark);
    const size_t end =
        skip(line_, marks_end, [&](char32_t c) { return is_closer(c) || (!unspaced && is_quote(c)); });
    const size_t next = skip(line_, end, is_space);
    if (next == line_.size() || end < bracket_end_) return end;
    if (unspaced ? ends_unspaced(code, end > marks_end, next)
                 : next > end && ends_spaced(mark, marks_end, end, next)) {
      sentences_.push_back(line_.substr(start_, end - start_));
      start_ = next;
    }
    return end;
  }

  bool ends_unspaced(char32_t mark, bool closed, size_t next) const {
    const char32_t following = text::first_code_point(line_.substr(next));
    if (mark == U'．' && category(following) == UTF8PROC_CATEGORY_ND) return false;
    // A particle ties a quotation to the rest of its sentence: 「行こう。」と言った。
    const bool is_hiragana = following >= 0x3041 && following <= 0x309F;
    return !(closed && is_hiragana) && !is_in(U"、，,", following);
  }

  bool ends_spaced(size_t mark, size_t marks_end, size_t end, size_t next) const {
    const std::string_view after = line_.substr(skip(line_, next, is_opener));
    const char32_t following = text::first_code_point(after);
    // Georgian has no capitals to start a sentence with.
    const bool is_lower =
        category(following) == UTF8PROC_CATEGORY_LL && (following < 0x10D0 || following > 0x10FF);
    if (is_lower || is_mark(following) || is_closer(following) || is_in(U",;:", following)) return false;
    if (line_.substr(mark, marks_end - mark) != "." || end > marks_end) return true;
    return stop_ends(line_.substr(start_, mark - start_), after);
  }

  std::string_view line_;
  std::vector<std::string_view>& sentences_;
  size_t start_;  ///< Of the current sentence.
  size_t bracket_end_ = 0;
};

}  // namespace

std::vector<std::string_view> split(std::string_view text) {
  std::vector<std::string_view> sentences;
  while (!text.empty()) LineSplitter(text::take_line(text), sentences).run();
  return sentences;
}

std::string one_per_line(std::string_view text) {
  std::string lines;
  lines.reserve(text.size());
  for (const std::string_view sentence : split(text))
    lines.append(lines.empty() ? "" : "\n").append(sentence);
  return lines;
}

}  // namespace m3d::sentences
