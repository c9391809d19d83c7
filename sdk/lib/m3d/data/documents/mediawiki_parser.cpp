// MediaWiki's XML dumps. The stream is only cut into pages here, so that threads can parse them apart.
#include <deque>
#include <m3d/data/documents/parser.hpp>
#include <m3d/data/documents/xml.hpp>
#include <m3d/data/wikitext/wikitext.hpp>
#include <m3d/support/text/ascii.hpp>

namespace m3d::documents {
namespace {

using namespace std::string_view_literals;
using text::npos;
constexpr text::ByteSet name_stops(" \t\n/>");

/// The name in the tag that `text` starts with, after `opener`; empty if it starts otherwise.
std::string_view tag_name(std::string_view text, std::string_view opener) {
  if (!text.starts_with(opener)) return {};
  text = text.substr(opener.size(), 64);
  return text.substr(0, name_stops.find(text));
}

class MediaWikiParser final : public Parser {
 public:
  MediaWikiParser(TextStream& stream, const ReadOptions& options)
      : stream_(stream), partial_(options.partial), templates_(options.templates) {}

  bool next(Record& record, Counts& counts) override {
    try {
      return find_page(record);
    } catch (const MissingEnd&) {
      if (!partial_) throw;
      ++counts.missing_ends;
      return false;
    }
  }

 private:
  struct MissingEnd : Error {
    explicit MissingEnd(const Error& error)
        : Error(bad_input(error.what(),
                          "; get it again, or accept a part with data.partial = true or --partial")) {}
  };

  bool find_page(Record& record) {
    while (stream_.skip_space()) {
      line_ = stream_.place().line;
      const std::string_view ahead = stream_.peek(80);
      const std::string name(tag_name(ahead, "<"));
      if (ahead.starts_with("<!--")) {
        stream_.skip(end_of("-->", 0, "a comment"));
      } else if (name == "?xml" || name == "mediawiki" || tag_name(ahead, "</") == "mediawiki") {
        read_outer_tag(name);
      } else if (ahead == "<" || (ahead.starts_with("</") && "</mediawiki>"sv.starts_with(ahead))) {
        end_of(">", 0, "a tag");
      } else if (name.empty() || !text::is_letter(name.front())) {
        throw stream_.error(line_, "expected <page>; the dump is damaged or truncated");
      } else if (read_element(name, record)) {
        return true;
      }
    }
    if (!in_root_) return false;
    throw MissingEnd(
        stream_.error(stream_.place().line, "the dump is truncated: it ends without </mediawiki>"));
  }

  /// The declaration, or the root's start or end, whose `name` is empty.
  void read_outer_tag(std::string_view name) {
    if (in_root_ && !name.empty() && !partial_)
      throw MissingEnd(
          stream_.error(line_, "the dump is truncated: another starts here, before its </mediawiki>"));
    const size_t size = end_of(">", 0, "a tag");
    in_root_ = name == "mediawiki" && stream_.view()[size - 2] != '/';
    if (in_root_) read_language(concat(stream_.view().substr(0, size), "</mediawiki>"));
    stream_.skip(size);
  }

  /// True if it is a page.
  bool read_element(const std::string& name, Record& record) {
    const size_t size = element_size(name);
    const std::string_view xml = stream_.view().substr(0, size);
    if (name == "siteinfo") read_site(xml);
    if (name == "page") {
      record.document.text = xml;
      record.document.line = line_;
      record.site = site_;
    }
    stream_.skip(size);
    return name == "page";
  }

  /// The position after the first `closer` at or after `from`.
  size_t end_of(std::string_view closer, size_t from, std::string_view inside) {
    const size_t found = stream_.find(closer, from);
    if (found == npos) {
      throw MissingEnd(
          stream_.error(line_, "the dump is truncated: it ends inside ", inside, " that starts here"));
    }
    return found + closer.size();
  }

  /// Text has its "<" escaped, so this looks only at tags.
  size_t element_size(const std::string& name) {
    const std::string inside = concat("the <", name, ">");
    size_t at = end_of(">", 0, inside);
    if (stream_.view()[at - 2] == '/') return at;
    while (true) {
      at = end_of("<", at, inside);
      const std::string_view tag = stream_.peek(at + 80).substr(at - 1);
      if (tag_name(tag, "</") == name) return end_of(">", at, inside);
      if (tag_name(tag, "<") == name) {
        throw stream_.error(line_, inside, " that starts here is cut short: another starts before its end");
      }
      if (tag.starts_with("<![CDATA[")) {
        at = end_of("]]>", at, inside);
      } else if (tag.starts_with("<!--")) {
        at = end_of("-->", at, inside);
      }
    }
  }

  /// The tag that starts a dump names its language.
  void read_language(std::string_view xml) {
    auto site = std::make_shared<wikitext::Site>(templates_);
    parse_xml(xml, stream_.name(), line_, [&](const XmlElement& element) -> std::string* {
      site->set_language(element.attribute("xml:lang"));
      return nullptr;
    });
    site_ = std::move(site);
  }

  void read_site(std::string_view xml) {
    std::string database;
    std::deque<std::pair<int, std::string>> namespaces;
    parse_xml(xml, stream_.name(), line_, [&](const XmlElement& element) -> std::string* {
      if (element.path == "/siteinfo/dbname") return &database;
      if (element.path != "/siteinfo/namespaces/namespace") return nullptr;
      const std::string_view key = element.attribute("key");
      int number = 0;
      std::from_chars(key.data(), key.data() + key.size(), number);
      return &namespaces.emplace_back(number, "").second;
    });
    auto site = std::make_shared<wikitext::Site>(templates_);
    site->set_language(site_->language().empty() ? database : site_->language());
    for (const auto& entry : namespaces) site->add_namespace(entry.first, entry.second);
    site_ = std::move(site);
  }

  TextStream& stream_;
  bool partial_;
  bool in_root_ = false;  ///< Pages with no <mediawiki> before them need no end either.
  std::shared_ptr<const wikitext::Templates> templates_;
  std::shared_ptr<const wikitext::Site> site_ = std::make_shared<wikitext::Site>(templates_);
  int64_t line_ = 1;  ///< Of the element being read.
};

}  // namespace

std::unique_ptr<Parser> mediawiki_parser(TextStream& stream, const ReadOptions& options) {
  return std::make_unique<MediaWikiParser>(stream, options);
}

PageKind extract_article(Record& record) {
  Document& document = record.document;
  std::string namespace_number;
  std::string markup;
  markup.reserve(document.text.size());
  bool redirect = false;
  parse_xml(document.text, document.source, document.line, [&](const XmlElement& element) -> std::string* {
    if (element.path == "/page/title") return &document.title;
    if (element.path == "/page/id") return &document.id;
    if (element.path == "/page/ns") return &namespace_number;
    if (element.path == "/page/redirect") redirect = true;
    if (element.path != "/page/revision/text") return nullptr;
    markup.clear();  // A history lists the newest revision last.
    return &markup;
  });
  const std::shared_ptr<const wikitext::Site> site = std::move(record.site);
  if (redirect || wikitext::is_redirect(markup)) return PageKind::redirect;
  // Schemas before 0.6 have no <ns>.
  if (namespace_number.empty() ? site->namespace_of(document.title) != 0
                               : text::trim(namespace_number) != "0") {
    return PageKind::other_namespace;
  }
  document.text = wikitext::clean(markup, *site, record.dropped);
  return document.text.empty() ? PageKind::without_prose : PageKind::article;
}

}  // namespace m3d::documents
