// The format "doc": wikiextractor's <doc> elements. They look like XML but are not: `&`, `<` and `"` may be
// unescaped. Newer versions of wikiextractor escape them.
#include <m3d/data/documents/document.hpp>
#include <m3d/data/documents/stream.hpp>
#include <m3d/format.hpp>
#include <m3d/support/text/ascii.hpp>

namespace m3d::wikipedia {
namespace {

using documents::unescape_html;
using text::npos;

/// The value of an attribute. It ends at the quote before the next attribute or the tag's end, since a
/// title can hold quotes of its own.
std::string_view attribute(std::string_view tag, std::string_view name) {
  const size_t found = tag.find(concat(" ", name, "=\""));
  if (found == npos) return {};
  const std::string_view rest = tag.substr(found + name.size() + 3);
  for (size_t quote = rest.find('"'); quote != npos; quote = rest.find('"', quote + 1)) {
    size_t after = quote + 2;
    while (after < rest.size() && text::is_letter(rest[after])) ++after;
    if (after > quote + 2 && rest[quote + 1] == ' ' && rest.substr(after).starts_with("=\"")) {
      return rest.substr(0, quote);
    }
  }
  return rest.substr(0, rest.rfind('"'));
}

class Wikiextractor {
 public:
  explicit Wikiextractor(const Input& input) : stream_(documents::open_input(input)) {}

  static bool recognize(std::string_view head) {
    const std::string_view line = text::trim(text::take_line(head));
    return line.find(" id=\"") != npos && line.ends_with('>');
  }

  static std::vector<std::string> columns() { return {"id", "title", "text"}; }

  int64_t next(const Row& row) {
    if (!stream_->skip_space()) return 0;
    const int64_t line = stream_->place().line;
    if (!stream_->peek(5).starts_with("<doc ") && !stream_->view().starts_with("<doc>")) {
      throw stream_->error(line, "expected <doc ...>, but there is text outside any document");
    }
    const size_t end = find_end();
    std::string_view body = stream_->view().substr(0, end);
    if (end == npos || body.find("\n<doc id=") != npos) {
      throw stream_->error(line, "this <doc> has no </doc>; the file is truncated or damaged");
    }
    const std::string_view first_line = body.substr(0, body.find('\n'));
    const size_t quoted_end = first_line.find("\">");
    const size_t tag_end = quoted_end != npos ? quoted_end + 1 : first_line.find('>');
    if (tag_end == npos) throw stream_->error(line, "the <doc> tag has no closing \">\"");
    const std::string_view tag = body.substr(0, tag_end);
    const std::string title = unescape_html(attribute(tag, "title"));

    body = text::trim(body.substr(tag_end + 1));
    std::string_view after_title = body;
    if (unescape_html(text::trim(text::take_line(after_title))) == title) {
      body = text::trim(after_title);
    }
    row.text(0, attribute(tag, "id"));
    row.text(1, title);
    row.text(2, unescape_html(body));
    stream_->skip(end + closing_tag.size());
    return line;
  }

 private:
  /// The closing tag is the first that ends a line.
  size_t find_end() {
    for (size_t end = stream_->find(closing_tag); end != npos; end = stream_->find(closing_tag, end + 1)) {
      const size_t after = end + closing_tag.size();
      const std::string_view rest = stream_->peek(after + 64).substr(after, 64);
      if (text::is_blank(rest.substr(0, rest.find('\n'))) || rest.starts_with("<doc ")) return end;
    }
    return npos;
  }

  static constexpr std::string_view closing_tag = "</doc>";
  std::unique_ptr<documents::TextStream> stream_;
};

}  // namespace

M3D_FORMAT("doc", Wikiextractor);

}  // namespace m3d::wikipedia
