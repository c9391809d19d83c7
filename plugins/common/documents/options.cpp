#include "common/documents/options.hpp"

#include <algorithm>

namespace m3d::documents {

ReadOptions read_options(const Context& context) {
  ReadOptions options;
  if (context["key"]) options.key = context["key"].text();
  if (context["format"]) options.format = parse_format(context["format"].text());
  return options;
}

std::string describe(const ReadOptions& options) {
  return concat("version ", reader_version, ", format ", static_cast<int>(options.format), ", key ",
                options.key);
}

bool looks_like_dump(const std::vector<InputFile>& files, const ReadOptions& options) {
  return options.format == Format::mediawiki || std::ranges::any_of(files, [](const InputFile& file) {
           return file.path.filename().native().find(".xml") != std::string::npos;
         });
}

}  // namespace m3d::documents
