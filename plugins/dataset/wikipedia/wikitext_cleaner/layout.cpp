// The pass that lays out paragraphs, lists and headings as lines.
#include <m3d/support/text/ascii.hpp>
#include <vector>

#include "passes.hpp"

namespace m3d::wikitext {
namespace {

constexpr text::ByteSet list_marks("*#:;");
constexpr text::ByteSet list_marks_and_spaces("*#:; \t");
constexpr size_t max_heading_level = 6;

/// The lists under these headings name pages and books, and are not prose.
constexpr std::string_view appendices =
    "see also|references|notes|footnotes|citations|sources|bibliography|further reading|external links|"
    "external link|notes and references|works cited|related pages|other websites|"
    "siehe auch|literatur|weblinks|einzelnachweise|quellen|"
    "voir aussi|articles connexes|bibliographie|liens externes|notes et références|annexes|"
    "véase también|referencias|bibliografía|enlaces externos|"
    "ver também|referências|bibliografia|ligações externas|voci correlate|collegamenti esterni|"
    "zie ook|externe links|zobacz też|linki zewnętrzne|se även|externa länkar|källor|"
    "См. также|Литература|Ссылки|Примечания|Див. також|Посилання|Джерела|"
    "関連項目|関連記事|参考文献|外部リンク|脚注|出典|参见|參見|参考资料|參考資料|參考文獻|外部链接|外部連結|"
    "같이 보기|참고 문헌|외부 링크";

class Layout {
 public:
  explicit Layout(Omissions& omissions) : omissions_(omissions) {}

  std::string run(std::string_view markup) && {
    out_.reserve(markup.size());
    while (!markup.empty()) add_line(text::take_line(markup));
    end_paragraph();
    write_held();
    if (!out_.empty()) out_.pop_back();
    return std::move(out_);
  }

 private:
  enum class Block { paragraph, item };
  struct Heading {
    size_t level;
    std::string line;
  };

  void add_line(std::string_view line) {
    std::string_view content = line.substr(blanks.skip(line));
    while (!content.empty() && blanks.has(content.back())) content.remove_suffix(1);
    const bool is_heading = content.size() > 2 && content.starts_with('=') && content.ends_with('=');
    const size_t start = static_cast<size_t>(content.data() - line.data());
    const bool follows_omission = line.substr(0, start).find(omission) != text::npos;
    // The colon of "{{name}}: text" is punctuation.
    const bool is_item = !content.empty() && list_marks.has(content.front()) &&
                         !(follows_omission && (content.front() == ':' || content.front() == ';'));
    const bool is_rule = content.starts_with("----");
    if (content.empty() || is_heading || is_item || is_rule) end_paragraph();
    if (is_heading) {
      add_heading(content);
    } else if (is_item) {
      if (appendix_level_ == 0) add_block(line.substr(list_marks_and_spaces.skip(line, start)), Block::item);
    } else if (is_rule) {
      add_block(content.substr(text::ByteSet("-").skip(content)), Block::paragraph);
    } else if (!content.empty()) {
      const char* first = paragraph_.empty() ? line.data() : paragraph_.data();
      paragraph_ = std::string_view(first, static_cast<size_t>(line.data() - first) + line.size());
    } else if (follows_omission) {
      add_block(line, Block::paragraph);
    }
  }

  /// A heading waits for text below it, and is forgotten if its section has none.
  void add_heading(std::string_view line) {
    write_held();
    const size_t level = std::min(line.find_first_not_of('='), max_heading_level);
    while (!waiting_.empty() && waiting_.back().level >= level) waiting_.pop_back();
    if (level <= appendix_level_) appendix_level_ = 0;
    while (line.starts_with('=')) line.remove_prefix(1);
    while (line.ends_with('=')) line.remove_suffix(1);
    std::string title;
    tidy(line, title);
    omissions_.drop_sentences(title);
    if (appendix_level_ == 0 && text::is_among<appendices, '|'>(text::to_lower(title)))
      appendix_level_ = level;
    if (has_letter_or_digit(title)) waiting_.push_back({level, title + '\n'});
  }

  void end_paragraph() {
    if (!paragraph_.empty()) add_block(paragraph_, Block::paragraph);
    paragraph_ = {};
  }

  /// A block is held back until the next shows whether an omission on a line between them split a sentence.
  void add_block(std::string_view block, Block kind) {
    tidy(block, line_);
    if (!has_letter_or_digit(line_)) {
      const size_t at = line_.find(omission);
      if (at != text::npos && !is_display(between_)) between_ = line_.substr(at, omission_bytes);
      return;
    }
    const bool resumes = !between_.empty() && kind == Block::paragraph && continues_sentence(line_);
    if (resumes && (is_display(between_) || is_held_open())) line_.insert(0, between_ + ' ');
    write_held(resumes || (kind == Block::paragraph && held_.ends_with(':')));
    held_.swap(line_);
    held_kind_ = kind;
  }
  /// True for the mark of a formula or of code. Other omissions on a line of their own are mostly boxes.
  bool is_display(const std::string& mark) const {
    return !mark.empty() && omissions_.cause(mark).starts_with('<');
  }
  bool is_held_open() const {
    return !held_.empty() && held_kind_ == Block::paragraph && !ends_as_sentence(held_);
  }

  void write_held() { write_held(held_.ends_with(':')); }
  /// If it `leads_on`, its last sentence needs whatever was omitted below it.
  void write_held(bool leads_on) {
    if (!between_.empty() && (leads_on || is_display(between_)) && is_held_open()) held_.append(between_);
    between_.clear();
    omissions_.drop_sentences(held_);
    if (has_letter_or_digit(held_)) {
      for (const Heading& heading : waiting_) out_ += heading.line;
      waiting_.clear();
      out_.append(held_) += '\n';
    }
    held_.clear();
  }

  Omissions& omissions_;
  std::string out_;
  std::string line_;
  std::string held_;
  Block held_kind_ = Block::paragraph;
  std::string between_;  ///< The mark of an omission on a line of its own since the held block, if any.
  std::string_view paragraph_;  ///< Its lines so far.
  std::vector<Heading> waiting_;
  size_t appendix_level_ = 0;  ///< Of the appendix that this is in, or 0.
};

}  // namespace

std::string lay_out(std::string_view markup, Omissions& omissions) { return Layout(omissions).run(markup); }

}  // namespace m3d::wikitext
