// The first pass: comments, tags and templates, which MediaWiki also resolves before other markup.
#include <m3d/error.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/utf8.hpp>
#include <set>
#include <vector>

#include "passes.hpp"
#include "templates.hpp"

namespace m3d::wikitext {
namespace {

using text::npos;
constexpr text::ByteSet bracket_stops("<{}");
constexpr text::ByteSet angle_brackets("<>");

/// Each level copies the words of those inside it, so a limit keeps the time linear. Articles reach about 5.
constexpr size_t max_nested_templates = 16;

/// These tags are removed with their contents.
constexpr std::string_view hidden_tags =
    "ref references gallery imagemap timeline graph includeonly templatedata templatestyles mapframe "
    "inputbox categorytree indicator charinsert dynamicpagelist phonos quiz script style rt rp";
/// So are these, but a sentence may need their contents, so they leave an omission.
constexpr std::string_view omitted_tags = "score hiero pre source syntaxhighlight maplink";
constexpr std::string_view formula_tags = "math chem ce";
/// These tags are removed, and their contents stay.
constexpr std::string_view inline_tags =
    "a abbr b bdi bdo big cite code data del dfn em font i img ins kbd link mark meta q rb rtc ruby s samp "
    "small span strike strong sub sup time tt u var wbr noinclude onlyinclude section translate tvar "
    "languages langconvert pages";
constexpr std::string_view block_tags =
    "blockquote caption center dd div dl dt h1 h2 h3 h4 h5 h6 hr li ol p poem ul tbody td tfoot th thead tr";

struct Tag {
  std::string name;  ///< In lower case.
  bool closes = false;
  bool is_empty = false;  ///< As <ref/> is.
  bool has_attributes = false;
  size_t size = 0;
};

/// The tag that `markup` starts with. It looks no further than the next "<".
std::optional<Tag> read_tag(std::string_view markup) {
  Tag tag;
  tag.closes = markup.starts_with("</");
  size_t at = tag.closes ? 2 : 1;
  for (; at < markup.size() && (text::is_letter(markup[at]) || text::is_digit(markup[at])); ++at) {
    tag.name += text::to_lower(markup[at]);
  }
  const size_t end = angle_brackets.find(markup, at);
  if (tag.name.empty() || end == markup.size() || markup[end] != '>') return {};
  if (at < end && markup[at] != '/' && markup[at] != '\\' && !text::is_space(markup[at])) return {};
  tag.is_empty = markup[end - 1] == '/';
  tag.has_attributes = !text::is_blank(markup.substr(at, end - at));
  tag.size = end + 1;
  return tag;
}

/// Appends text so that later passes see no markup in it. Its entities still count.
void append_literal(std::string_view literal, std::string& out) {
  constexpr text::ByteSet markup("[]{}|'=*:!-_");
  char before = '\n';
  for (const char byte : literal) {
    if (markup.has(byte) || (before == '\n' && (byte == '#' || byte == ';'))) {
      out += concat("&#", int{byte}, ";");
    } else {
      out += byte;
    }
    before = byte;
  }
}

class Preprocessor {
 public:
  Preprocessor(std::string_view markup, const Site& site, Omissions& omissions)
      : rest_(markup), max_size_(2 * markup.size()), site_(site), omissions_(omissions) {
    out_.reserve(markup.size());
  }

  std::string run() && {
    while (true) {
      out_ += take(bracket_stops.find(rest_));
      if (rest_.empty()) break;
      if (rest_.front() == '{') {
        open_braces();
      } else if (rest_.front() == '}') {
        close_braces();
      } else if (rest_.starts_with("<!--")) {
        const size_t end = rest_.find("-->", 4);
        take(end == npos ? npos : end + 3);
      } else if (const std::optional<Tag> tag = read_tag(rest_)) {
        on_tag(*tag, take(tag->size));
        keep_apart(rest_);
      } else {
        out_ += take(1);
      }
    }
    return open_.empty() ? std::move(out_) : without_unclosed();
  }

 private:
  /// A run of opening braces in the output that is not closed yet.
  struct Open {
    size_t start;
    size_t braces;
    size_t nested = 0;  ///< The most levels of rendered templates inside it.
  };

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void open_braces() {
    const std::string_view braces = take(rest_.find_first_not_of('{'));
    if (braces.size() == 1) {
      ++single_braces_;
    } else {
      open_.push_back({out_.size(), braces.size()});
    }
    out_ += braces;
  }

  /// Three braces close a parameter and two a template, innermost first.
  void close_braces() {
    size_t count = take(rest_.find_first_not_of('}')).size();
    while (count >= 2 && !open_.empty()) {
      Open& open = open_.back();
      const size_t matched = std::min({count, open.braces, size_t{3}});
      count -= matched;
      open.braces -= matched;
      const size_t start = open.start + open.braces;
      const size_t levels = render(start, matched == 3, open.nested);
      open.nested = levels;
      if (open.braces < 2) open_.pop_back();
      if (!open_.empty()) open_.back().nested = std::max(open_.back().nested, levels);
      out_.resize(start);
      keep_apart(rendered_);
      out_ += rendered_;
      keep_apart(rest_);
    }
    const size_t paired = std::min(count, single_braces_);
    single_braces_ -= paired;
    out_.append(count - paired == 1 ? count : paired, '}');
  }

  /// Sets `rendered_` to what replaces the output from `start` on, and returns the levels of templates in it.
  size_t render(size_t start, bool is_parameter, size_t nested) {
    const std::string_view before = std::string_view(out_).substr(0, start);
    const std::string_view call = std::string_view(out_).substr(start + 2);
    if (is_parameter) return omit("{{{parameter}}}");
    const Templates::Entry* entry = site_.templates().render(call, site_, rendered_);
    if (entry == nullptr) {
      omit(concat("{{", rendered_, "}}"));
      // A box is not the start of the sentence that follows it on its last line.
      const bool starts_line = before.empty() || before.back() == '\n';
      if (starts_line && (rest_.starts_with("'''") || call.find('\n') != npos)) rendered_ += '\n';
      return 0;
    }
    if (rendered_.empty() || (entry->is_pronunciation && opens_item_in_brackets(before))) {
      rendered_ = hole;
      return 0;
    }
    if (nested >= max_nested_templates) return omit("deeply nested templates");
    if (rendered_.size() > call.size() + Pattern::max_bytes || !has_room(start + rendered_.size())) {
      return omit("templates that grow too much");
    }
    if (open_.size() > 1) protect_equals_signs();
    return nested + 1;
  }

  size_t omit(const std::string& cause) {
    rendered_ = omissions_.mark(cause);
    return 0;
  }

  /// Whether the output may have this size now, so that the page at most doubles.
  bool has_room(size_t size) const { return size + rest_.size() <= max_size_; }

  /// One in a template's words must not name an argument of the template around it.
  void protect_equals_signs() {
    if (rendered_.find('=') == npos) return;
    std::string safe;
    for (const char& byte : rendered_) safe += byte == '=' ? "&#61;" : std::string_view(&byte, 1);
    rendered_ = std::move(safe);
  }

  /// The apostrophes on the two sides of what was removed must not merge, as in ''x''<sub>''i''</sub>.
  void keep_apart(std::string_view next) {
    if (out_.ends_with('\'') && next.starts_with('\'')) out_ += hole;
  }

  /// A template that is never closed loses its line, and the lines of arguments below it.
  std::string without_unclosed() const {
    std::string kept;
    size_t done = 0;
    for (const Open& open : open_) {
      if (open.start < done) continue;
      kept.append(out_, done, open.start - done) += omissions_.mark("unclosed {{");
      std::string_view below = std::string_view(out_).substr(open.start);
      do {
        const std::string_view line = text::take_line(below);
        done = static_cast<size_t>(line.data() - out_.data()) + line.size();
      } while (text::trim_left(below.substr(0, 16)).starts_with('|'));
    }
    return kept.append(out_, done);
  }

  void on_tag(const Tag& tag, std::string_view written) {
    if (text::is_among<hidden_tags>(tag.name)) {
      take_contents(tag);
      out_ += hole;
    } else if (text::is_among<omitted_tags>(tag.name)) {
      take_contents(tag);
      omit_tag(tag);
    } else if (text::is_among<formula_tags>(tag.name)) {
      append_formula(tag, text::trim(take_contents(tag)));
    } else if (tag.name == "nowiki") {
      const std::string_view literal = take_contents(tag);
      append_literal(literal, out_);
      if (literal.empty()) out_ += hole;
    } else if (tag.name == "sup" && !tag.closes) {
      append_exponent();
    } else if (tag.name == "br") {
      out_ += ' ';
    } else if (tag.name == "table") {
      out_ += tag.closes ? "\n|}\n" : "\n{|\n";
    } else if (text::is_among<block_tags>(tag.name)) {
      out_ += "\n\n";
    } else if (!text::is_among<inline_tags>(tag.name)) {
      // Not a tag after all, as in "vector<int>". What follows the "<" may hold braces.
      rest_ = std::string_view(written.data(), written.size() + rest_.size());
      out_ += take(1);
    }
  }

  /// Moves past the closing tag, and returns what lay before it. With none, nothing is taken.
  std::string_view take_contents(const Tag& tag) {
    if (tag.closes || tag.is_empty || never_closed_.contains(tag.name)) return {};
    for (size_t at = rest_.find("</"); at != npos; at = rest_.find("</", at + 2)) {
      const std::optional<Tag> closer = read_tag(rest_.substr(at));
      if (closer && closer->name == tag.name && !closer->has_attributes)
        return take(at + closer->size).substr(0, at);
    }
    never_closed_.insert(tag.name);
    return {};
  }

  void omit_tag(const Tag& tag) { out_ += omissions_.mark(concat("<", tag.name, ">")); }

  /// A formula stays if it reads as plain text, as "x" and "n + 1" do.
  void append_formula(const Tag& tag, std::string_view formula) {
    if (formula.empty()) {
      out_ += hole;
    } else if (formula.find_first_of("\\{}^_\n") != npos) {
      omit_tag(tag);
    } else {
      append_literal(formula, out_);
    }
  }

  /// 10<sup>3</sup> must not read 103.
  void append_exponent() {
    std::string number;
    const size_t size = raise_number(rest_, number);
    if (!rest_.substr(size).starts_with("</sup>") || !has_room(out_.size() + number.size() - size)) return;
    out_ += number;
    take(size);
  }

  std::string_view rest_;
  size_t max_size_;
  const Site& site_;
  Omissions& omissions_;
  std::string out_;
  std::string rendered_;
  std::vector<Open> open_;
  size_t single_braces_ = 0;            ///< Open ones, as in "{a, {b}}", whose ends are text.
  std::set<std::string> never_closed_;  ///< Tags whose closer was sought in vain, and is not sought again.
};

}  // namespace

std::string preprocess(std::string_view markup, const Site& site, Omissions& omissions) {
  return Preprocessor(markup, site, omissions).run();
}

}  // namespace m3d::wikitext
