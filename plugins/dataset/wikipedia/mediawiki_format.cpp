// The format "mediawiki": XML dumps, whose articles become prose. The reading thread only splits the stream
// into pages. Parsing and cleaning each is deferred, so that all threads share it.
#include <expat.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <m3d/data/documents/document.hpp>
#include <m3d/data/documents/stream.hpp>
#include <m3d/data/fetch/web_page.hpp>
#include <m3d/error.hpp>
#include <m3d/format.hpp>
#include <m3d/support/text/ascii.hpp>
#include <memory>
#include <string>
#include <string_view>

#include "wikitext_cleaner/cleaner.hpp"

namespace m3d::wikipedia {
namespace {

using namespace std::string_view_literals;
using text::consume;
using text::npos;
constexpr text::ByteSet name_stops(" \t\n/>");

/// The name in the tag that `text` starts with, after `opener`; empty if it starts otherwise.
std::string_view tag_name(std::string_view text, std::string_view opener) {
  if (!text.starts_with(opener)) return {};
  text = text.substr(opener.size(), 64);
  return text.substr(0, name_stops.find(text));
}

struct XmlElement {
  std::string_view path;  ///< The names from the root down, such as "/page/revision/text".
  const char** attributes;

  /// Empty if it is absent.
  std::string_view attribute(std::string_view name) const {
    for (const char** pair = attributes; *pair != nullptr; pair += 2) {
      if (name == pair[0]) return pair[1];
    }
    return {};
  }
};

struct Parse {
  XML_Parser parser;
  const std::function<std::string*(const XmlElement&)>& visit;
  std::string path;
  int depth = 0;
  std::string* text = nullptr;
  std::exception_ptr error;

  /// Runs a handler's `body`, and keeps exceptions out of Expat's C frames.
  template <class Body>
  static void handle(void* self, const Body& body) noexcept {
    Parse& parse = *static_cast<Parse*>(self);
    try {
      if (!parse.error) body(parse);
    } catch (...) {
      parse.error = std::current_exception();
      XML_StopParser(parse.parser, XML_FALSE);
    }
  }
};

/// Parses one XML element with Expat, and calls `visit` as each element in it starts. That returns the string
/// to append the element's text to, or null. Ill-formed XML is bad input, at a line of `source` that counts
/// from `first_line`.
void parse_xml(std::string_view xml, std::string_view source, int64_t first_line,
               const std::function<std::string*(const XmlElement&)>& visit) {
  const std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> parser(XML_ParserCreate("UTF-8"),
                                                                       XML_ParserFree);
  if (!parser) throw std::bad_alloc();
  Parse state{parser.get(), visit};
  XML_SetUserData(parser.get(), &state);
  XML_SetStartElementHandler(parser.get(), [](void* self, const char* name, const char** attributes) {
    Parse::handle(self, [&](Parse& parse) {
      if (++parse.depth > documents::max_record_depth) {
        throw bad_input("elements are nested deeper than the limit of ", documents::max_record_depth,
                        " levels");
      }
      parse.path.append("/").append(name);
      parse.text = parse.visit({parse.path, attributes});
    });
  });
  XML_SetEndElementHandler(parser.get(), [](void* self, const char* /*name*/) {
    Parse::handle(self, [](Parse& parse) {
      --parse.depth;
      parse.path.resize(parse.path.rfind('/'));
      parse.text = nullptr;
    });
  });
  XML_SetCharacterDataHandler(parser.get(), [](void* self, const char* text, int size) {
    Parse::handle(self, [&](Parse& parse) {
      if (parse.text != nullptr) parse.text->append(text, static_cast<size_t>(size));
    });
  });
  if (XML_Parse(parser.get(), xml.data(), static_cast<int>(xml.size()), XML_TRUE) == XML_STATUS_OK) return;

  const int64_t line = first_line - 1 + static_cast<int64_t>(XML_GetCurrentLineNumber(parser.get()));
  try {
    if (state.error) std::rethrow_exception(state.error);
  } catch (const Error& error) {
    throw bad_input(source, ":", line, ": ", error.what());
  }
  throw bad_input(source, ":", line, ": broken XML: ", XML_ErrorString(XML_GetErrorCode(parser.get())));
}

/// A <page> element, which any thread may turn into a row.
struct Page {
  std::string xml;
  std::string file;
  int64_t line;
  std::shared_ptr<const wikitext::Site> site;

  void operator()(const Row& row) const {
    std::string id;
    std::string title;
    std::string namespace_number;
    std::string markup;
    markup.reserve(xml.size());
    bool redirect = false;
    parse_xml(xml, file, line, [&](const XmlElement& element) -> std::string* {
      if (element.path == "/page/title") return &title;
      if (element.path == "/page/id") return &id;
      if (element.path == "/page/ns") return &namespace_number;
      if (element.path == "/page/redirect") redirect = true;
      if (element.path != "/page/revision/text") return nullptr;
      markup.clear();  // A history lists the newest revision last.
      return &markup;
    });
    if (redirect || wikitext::is_redirect(markup)) return row.skip("redirect", "", 0);
    // Schemas before 0.6 have no <ns>.
    if (namespace_number.empty() ? site->namespace_of(title) != 0 : text::trim(namespace_number) != "0")
      return row.skip("page", " in other namespaces", 1);
    wikitext::Dropped dropped;
    const std::string prose = wikitext::clean(markup, *site, dropped);
    for (const auto& [cause, count] : dropped)
      row.skip_parts("sentence", " with words that cannot be rendered", cause.c_str(), count);
    if (prose.empty()) return row.skip("article", " with no prose", 2);
    row.text(0, id);
    row.text(1, title);
    row.text(2, prose);
  }
};

class MediaWiki {
 public:
  struct Options {
    explicit Options(const Context& context) {
      std::vector<std::string> paths;
      for (const Option& path : context["templates"].list()) paths.push_back(path.text());
      templates = wikitext::load_templates(paths);
    }
    uint64_t fingerprint() const { return wikitext::hash(*templates); }

    std::shared_ptr<const wikitext::Templates> templates;
  };

  MediaWiki(const Input& input, const Options& options)
      : stream_(documents::open_input(input)), partial_(input.partial()), templates_(options.templates) {}

  static bool recognize(std::string_view head) {
    head = fetch::skip_xml_prolog(head);
    if (consume(head, "<page>")) return head.starts_with("<title>");
    if (!consume(head, "<mediawiki")) return false;
    if (consume(head, ">")) return head.empty() || head.starts_with('<');
    return head.substr(0, head.find('>')).find('=') != npos;
  }

  static std::vector<std::string> columns() { return {"id", "title", "text"}; }

  int64_t next(const Row& row) {
    while (stream_->skip_space()) {
      line_ = stream_->place().line;
      const std::string_view ahead = stream_->peek(80);
      const std::string name(tag_name(ahead, "<"));
      if (ahead.starts_with("<!--")) {
        stream_->skip(end_of("-->", 0, "a comment"));
      } else if (name == "?xml" || name == "mediawiki" || tag_name(ahead, "</") == "mediawiki") {
        read_outer_tag(name);
      } else if (ahead == "<" || (ahead.starts_with("</") && "</mediawiki>"sv.starts_with(ahead))) {
        end_of(">", 0, "a tag");
      } else if (name.empty() || !text::is_letter(name.front())) {
        throw stream_->error(line_, "expected <page>; the dump is damaged or truncated");
      } else if (read_element(name, row)) {
        return line_;
      }
    }
    if (in_root_) throw truncated(stream_->place().line, "it ends without </mediawiki>");
    return 0;
  }

 private:
  /// The caller turns this status into bad input, unless the user accepts a partial dump.
  Error truncated(int64_t line, std::string_view how) const {
    return declined(stream_->name(), ":", line, ": the dump is truncated: ", how);
  }

  /// The declaration, or the root's start or end, whose `name` is empty.
  void read_outer_tag(std::string_view name) {
    if (in_root_ && !name.empty() && !partial_)
      throw truncated(line_, "another starts here, before its </mediawiki>");
    const size_t size = end_of(">", 0, "a tag");
    in_root_ = name == "mediawiki" && stream_->view()[size - 2] != '/';
    if (in_root_) read_language(concat(stream_->view().substr(0, size), "</mediawiki>"));
    stream_->skip(size);
  }

  /// True if it is a page.
  bool read_element(const std::string& name, const Row& row) {
    const size_t size = element_size(name);
    const std::string_view xml = stream_->view().substr(0, size);
    if (name == "siteinfo") read_site(xml);
    if (name == "page") row.defer(size, Page{std::string(xml), stream_->name(), line_, site_});
    stream_->skip(size);
    return name == "page";
  }

  /// The position after the first `closer` at or after `from`.
  size_t end_of(std::string_view closer, size_t from, std::string_view inside) {
    const size_t found = stream_->find(closer, from);
    if (found == npos) throw truncated(line_, concat("it ends inside ", inside, " that starts here"));
    return found + closer.size();
  }

  /// Text has its "<" escaped, so this looks only at tags.
  size_t element_size(const std::string& name) {
    const std::string inside = concat("the <", name, ">");
    size_t at = end_of(">", 0, inside);
    if (stream_->view()[at - 2] == '/') return at;
    while (true) {
      at = end_of("<", at, inside);
      const std::string_view tag = stream_->peek(at + 80).substr(at - 1);
      if (tag_name(tag, "</") == name) return end_of(">", at, inside);
      if (tag_name(tag, "<") == name) {
        throw stream_->error(line_, inside, " that starts here is cut short: another starts before its end");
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
    parse_xml(xml, stream_->name(), line_, [&](const XmlElement& element) -> std::string* {
      site->set_language(element.attribute("xml:lang"));
      return nullptr;
    });
    site_ = std::move(site);
  }

  void read_site(std::string_view xml) {
    std::string database;
    std::deque<std::pair<int, std::string>> namespaces;
    parse_xml(xml, stream_->name(), line_, [&](const XmlElement& element) -> std::string* {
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

  std::unique_ptr<documents::TextStream> stream_;
  bool partial_;
  bool in_root_ = false;  ///< Pages with no <mediawiki> before them need no end either.
  std::shared_ptr<const wikitext::Templates> templates_;
  std::shared_ptr<const wikitext::Site> site_ = std::make_shared<wikitext::Site>(templates_);
  int64_t line_ = 1;  ///< Of the element being read.
};

}  // namespace

M3D_FORMAT("mediawiki", MediaWiki);

}  // namespace m3d::wikipedia
