#include <m3d/data/documents/formats.hpp>
#include <m3d/data/documents/options.hpp>
#include <m3d/support/text/words.hpp>

namespace m3d::documents {

ReadOptions read_options(const Context& context) {
  ReadOptions options;
  const auto formats = std::make_shared<Formats>(context);
  formats->apply_options();
  options.formats = formats;
  if (context["key"]) options.key = context["key"].text();
  options.partial = context["partial"] && context["partial"].boolean();
  const Option format = context["format"];
  if (format) options.format = format.text();
  std::vector<std::string> known{"auto", "text", "json"};
  for (const FormatPlugin& plugin : formats->all()) known.push_back(plugin.name);
  if (std::ranges::count(known, options.format) > 0) return options;
  throw format.error("is \"", options.format,
                     "\", which is unknown or whose plugin is missing; the formats are ",
                     listed(known, "and"));
}

std::string describe(const ReadOptions& options) {
  std::string line = concat("version ", reader_version, ", format ", options.format, ", key ", options.key,
                            options.require_key ? "" : " if any", options.partial ? ", partial" : "",
                            options.split ? concat(", split ", *options.split) : "");
  for (const uint64_t file : options.held_out) line += concat(", without ", file);
  // Which plugins an archive needs shows only as it is read, so all that could be used count.
  if (!options.formats) return line;
  for (const FormatPlugin& plugin : options.formats->all())
    line += concat(", ", plugin.name, " ", plugin.version);
  return line;
}

}  // namespace m3d::documents
