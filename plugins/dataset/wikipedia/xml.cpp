#include "xml.hpp"

#include <expat.h>

#include <m3d/data/documents/document.hpp>
#include <m3d/error.hpp>
#include <memory>

namespace m3d::wikipedia {
namespace {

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

}  // namespace

std::string_view XmlElement::attribute(std::string_view name) const {
  for (const char** pair = attributes; *pair != nullptr; pair += 2) {
    if (name == pair[0]) return pair[1];
  }
  return {};
}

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

}  // namespace m3d::wikipedia
