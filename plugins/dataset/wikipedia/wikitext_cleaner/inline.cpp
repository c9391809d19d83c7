// The pass for inline markup: links, emphasis, magic words and Chinese variants.
#include <m3d/support/text/ascii.hpp>
#include <vector>

#include "passes.hpp"

namespace m3d::wikitext {
namespace {

using text::npos;
constexpr text::ByteSet stops("[]'_{\n");
constexpr text::ByteSet target_stops("[]|\n");
constexpr text::ByteSet url_stops(" \t\n[]\"\x01");
constexpr text::ByteSet variant_stops("{}\n");

constexpr std::string_view url_schemes =
    "http https ftp ftps sftp irc ircs news mailto gopher telnet git svn";
constexpr std::string_view media_extensions =
    "jpg jpeg png gif svg tif tiff webp xcf ogg oga ogv webm mid wav flac mp3 opus stl djvu pdf";
constexpr std::string_view magic_words =
    "TOC NOTOC FORCETOC NOEDITSECTION NEWSECTIONLINK NONEWSECTIONLINK NOGALLERY HIDDENCAT INDEX NOINDEX "
    "STATICREDIRECT DISAMBIG NOCC NOTC NOCONTENTCONVERT NOTITLECONVERT EXPECTUNUSEDCATEGORY";

/// True for a file, a category or the same page in another language.
bool is_hidden(std::string_view target, const Site& site) {
  const size_t colon = target.find(':');
  if (colon == npos || colon == 0) return false;
  const int number = site.namespace_of(target);
  if (number != 0) return number == Site::file_namespace || number == Site::category_namespace;
  // A file's extension gives away an alias of its namespace that is not known here.
  return is_language(text::trim(target.substr(0, colon))) ||
         text::is_among<media_extensions>(text::to_lower(target.substr(target.rfind('.') + 1)));
}

bool starts_with_url(std::string_view markup) {
  const size_t colon = markup.substr(0, 8).find(':');
  return markup.starts_with("//") ||
         (colon != npos && text::is_among<url_schemes>(text::to_lower(markup.substr(0, colon))));
}

class Flattener {
 public:
  Flattener(std::string_view markup, const Site& site) : rest_(markup), site_(site) {
    out_.reserve(markup.size());
  }

  std::string run() && {
    while (true) {
      copy(stops.find(rest_));
      if (rest_.empty()) break;
      switch (rest_.front()) {
        case '[':
          open_bracket();
          break;
        case ']':
          close_bracket();
          break;
        case '\'':
          apostrophes();
          break;
        case '_':
          magic_word();
          break;
        case '{':
          variants();
          break;
        default:
          end_line();
          if (rest_.starts_with("\n\n")) end_paragraph();
          copy(1);
      }
    }
    end_line();
    end_paragraph();
    return std::move(out_);
  }

 private:
  enum class Kind { shown, hidden, external };
  /// A link whose label is being copied.
  struct Open {
    Kind kind;
    size_t start;  ///< Of the label, in the output.
  };
  /// The emphasis on the current line.
  struct Emphasis {
    bool italic = false;
    bool bold = false;
    size_t after_word = npos;  ///< Where the first ''' that follows a word was, in the output.
  };

  void copy(size_t count) {
    out_.append(rest_.data(), count);
    rest_.remove_prefix(count);
  }

  void open_bracket() {
    if (starts_with_url(rest_.substr(1))) {
      rest_.remove_prefix(url_stops.find(rest_, 1));
      while (rest_.starts_with(' ')) rest_.remove_prefix(1);
      open_.push_back({Kind::external, out_.size()});
    } else if (rest_.starts_with("[[") && !rest_.starts_with("[[[") && !starts_with_url(rest_.substr(2))) {
      rest_.remove_prefix(2);
      open_link();
    } else {
      // A pair of plain brackets in a label must not end the link.
      const size_t end = target_stops.find(rest_, 1);
      const bool is_pair = rest_.substr(end).starts_with("]]]") && rest_.substr(1, end).find('\'') == npos;
      copy(is_pair && !open_.empty() ? end + 1 : 1);
    }
  }

  void open_link() {
    const size_t end = target_stops.find(rest_);
    const std::string_view target = text::trim(rest_.substr(0, end));
    const bool hidden = is_hidden(target, site_);
    open_.push_back({hidden ? Kind::hidden : Kind::shown, out_.size()});
    if (rest_.substr(end).starts_with("|]]") && !hidden) {
      // An empty label stands for the title without its qualifier.
      out_ += text::trim_right(target.substr(0, target.find('(')));
      rest_.remove_prefix(end + 1);
    } else if (rest_.substr(end).starts_with('|')) {
      rest_.remove_prefix(end + 1);
    } else if (target.starts_with(':')) {
      rest_.remove_prefix(rest_.find(':') + 1);
    }
  }

  void close_bracket() {
    const bool ends_external = !open_.empty() && open_.back().kind == Kind::external;
    if (!ends_external && !rest_.starts_with("]]")) return copy(1);
    rest_.remove_prefix(ends_external ? 1 : 2);
    if (open_.empty()) return;
    const Open link = open_.back();
    open_.pop_back();
    if (link.kind == Kind::hidden || link.start == out_.size()) {
      out_.resize(link.start);
      out_ += hole;
      if (emphasis_.after_word >= link.start) emphasis_.after_word = npos;
    }
  }

  /// Two make italics, three bold and five both. Any others are text.
  void apostrophes() {
    const size_t count = std::min(rest_.size(), rest_.find_first_not_of('\''));
    const size_t marks = count == 1 ? 0 : count == 4 ? 3 : std::min<size_t>(count, 5);
    copy(count - marks);
    rest_.remove_prefix(marks);
    if (marks == 2 || marks == 5) emphasis_.italic = !emphasis_.italic;
    if (marks >= 3) emphasis_.bold = !emphasis_.bold;
    const bool in_word = !out_.empty() && !text::is_space(out_.back()) && !rest_.empty() &&
                         (text::is_letter(rest_.front()) || !text::is_ascii(rest_.front()));
    if (marks == 3 && in_word && emphasis_.after_word == npos) emphasis_.after_word = out_.size();
  }

  void magic_word() {
    constexpr size_t longest = 64;
    const size_t end = rest_.starts_with("__") ? rest_.substr(0, longest).find("__", 2) : npos;
    if (end == npos) return copy(1);
    const std::string_view word = rest_.substr(2, end - 2);
    // Each language has its own. On a line of its own or in another script, it is no name from a program.
    const bool has_shape = !word.empty() && std::all_of(word.begin(), word.end(), [](char c) {
      return text::is_upper(c) || c == '_' || !text::is_ascii(c);
    });
    const bool stands_alone =
        (out_.empty() || out_.back() == '\n') && rest_.substr(end + 2).starts_with('\n');
    if (has_shape && (stands_alone || !text::is_ascii(word.front()) || text::is_among<magic_words>(word))) {
      rest_.remove_prefix(end + 2);
    } else {
      copy(1);
    }
  }

  /// -{text}- shows its text, and -{zh-hans:one;zh-hant:other}- one of its variants. With a flag, as in
  /// -{H|...}-, it is a rule, which shows nothing unless the flag is A or R.
  void variants() {
    const size_t end = variant_stops.find(rest_, 1);
    const bool follows_dash = out_.ends_with('-') && (open_.empty() || open_.back().start < out_.size()) &&
                              emphasis_.after_word != out_.size();
    if (!follows_dash || !rest_.substr(end).starts_with("}-")) return copy(1);
    std::string_view inside = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 2);
    out_.pop_back();
    if (inside.size() >= 2 && inside[1] == '|')
      inside = inside[0] == 'A' || inside[0] == 'R' ? inside.substr(2) : "";
    const size_t colon = inside.find(':');
    if (colon != npos && is_language(text::trim(inside.substr(0, colon)))) {
      inside = inside.substr(colon + 1, inside.find(';', colon) - colon - 1);
    }
    out_ += flatten_inline(text::trim(inside), site_);  // It holds no brace, so this goes no deeper.
  }

  /// With both kinds of emphasis left open, one ''' was an apostrophe and italics, as in ''Iliad'''s.
  void end_line() {
    if (emphasis_.italic && emphasis_.bold && emphasis_.after_word != npos) {
      out_.insert(emphasis_.after_word, 1, '\'');
      for (auto link = open_.rbegin(); link != open_.rend() && link->start > emphasis_.after_word; ++link) {
        ++link->start;
      }
    }
    emphasis_ = {};
    while (!open_.empty() && open_.back().kind == Kind::external) open_.pop_back();
  }

  /// Links end here at the latest. A file that was never closed takes the rest of its line with it.
  void end_paragraph() {
    const auto hidden =
        std::find_if(open_.begin(), open_.end(), [](const Open& link) { return link.kind == Kind::hidden; });
    if (hidden != open_.end())
      out_.replace(hidden->start, out_.find('\n', hidden->start) - hidden->start, 1, hole);
    open_.clear();
  }

  std::string_view rest_;
  const Site& site_;
  std::string out_;
  std::vector<Open> open_;
  Emphasis emphasis_;
};

}  // namespace

std::string flatten_inline(std::string_view markup, const Site& site) {
  return Flattener(markup, site).run();
}

}  // namespace m3d::wikitext
