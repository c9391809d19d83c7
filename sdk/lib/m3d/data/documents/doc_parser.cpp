// wikiextractor's <doc> elements. They look like XML but are not: `&`, `<` and `"` may stand bare.
#include <m3d/data/documents/parser.hpp>
#include <m3d/support/text/ascii.hpp>

namespace m3d::documents {
namespace {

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

class DocParser final : public Parser {
 public:
  explicit DocParser(TextStream& stream) : stream_(stream) {}

  bool next(Record& record, Counts& counts) override {
    while (stream_.skip_space()) {
      read(record.document);
      if (!record.document.text.empty()) return true;
      ++counts.empty;
    }
    return false;
  }

 private:
  void read(Document& document) {
    document.line = stream_.place().line;
    if (!stream_.peek(5).starts_with("<doc ") && !stream_.view().starts_with("<doc>")) {
      throw stream_.error(document.line, "expected <doc ...>, but there is text outside any document");
    }
    const size_t end = find_end();
    std::string_view body = stream_.view().substr(0, end);
    if (end == npos || body.find("\n<doc id=") != npos) {
      throw stream_.error(document.line, "this <doc> has no </doc>; the file is truncated or damaged");
    }
    const std::string_view first_line = body.substr(0, body.find('\n'));
    const size_t quoted_end = first_line.find("\">");
    const size_t tag_end = quoted_end != npos ? quoted_end + 1 : first_line.find('>');
    if (tag_end == npos) throw stream_.error(document.line, "the <doc> tag has no closing \">\"");
    const std::string_view tag = body.substr(0, tag_end);
    document.id = attribute(tag, "id");
    document.title = unescape_wikiextractor(attribute(tag, "title"));

    body = text::trim(body.substr(tag_end + 1));
    std::string_view after_title = body;
    if (unescape_wikiextractor(text::trim(text::take_line(after_title))) == document.title) {
      body = text::trim(after_title);
    }
    document.text = unescape_wikiextractor(body);
    stream_.skip(end + closing_tag.size());
  }

  /// The closing tag is the first that ends a line.
  size_t find_end() {
    for (size_t end = stream_.find(closing_tag); end != npos; end = stream_.find(closing_tag, end + 1)) {
      const size_t after = end + closing_tag.size();
      const std::string_view rest = stream_.peek(after + 64).substr(after, 64);
      if (text::is_blank(rest.substr(0, rest.find('\n'))) || rest.starts_with("<doc ")) return end;
    }
    return npos;
  }

  static constexpr std::string_view closing_tag = "</doc>";
  TextStream& stream_;
};

}  // namespace

std::unique_ptr<Parser> doc_parser(TextStream& stream) { return std::make_unique<DocParser>(stream); }

std::string unescape_wikiextractor(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, char>, 4> escapes{
      {{"&amp;", '&'}, {"&lt;", '<'}, {"&gt;", '>'}, {"&quot;", '"'}}};
  std::string plain;
  for (size_t at = text.find('&'); at != npos; at = text.find('&')) {
    plain += text.substr(0, at);
    text.remove_prefix(at);
    const auto* escape = std::find_if(escapes.begin(), escapes.end(),
                                      [&](const auto& entry) { return text.starts_with(entry.first); });
    plain += escape != escapes.end() ? escape->second : '&';
    text.remove_prefix(escape != escapes.end() ? escape->first.size() : 1);
  }
  return plain += text;
}

}  // namespace m3d::documents
