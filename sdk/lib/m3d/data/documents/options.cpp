#include <algorithm>
#include <m3d/data/documents/formats.hpp>
#include <m3d/data/documents/options.hpp>

namespace m3d::documents {

ReadOptions read_options(const Context& context) {
  ReadOptions options;
  options.formats = std::make_shared<const Formats>(context);
  if (context["key"]) options.key = context["key"].text();
  options.partial = context["partial"] && context["partial"].boolean();
  std::vector<std::string> tables;
  for (const Option& path : context["templates"].list()) tables.push_back(path.text());
  options.templates = wikitext::load_templates(tables);
  const Option format = context["format"];
  if (format) options.format = parse_format(format.text());
  if (options.format != Format::plugin) return options;
  options.plugin = format.text();
  if (options.formats->named(options.plugin) != nullptr) return options;
  std::string others;
  for (const FormatPlugin& plugin : options.formats->all()) others += concat(", ", plugin.name);
  throw format.error("is \"", options.plugin,
                     "\", which is unknown or whose plugin is missing; the formats are ",
                     "auto, text, json, doc, mediawiki", others);
}

std::string describe(const ReadOptions& options) {
  std::string line =
      concat("version ", reader_version, ", format ", static_cast<int>(options.format), options.plugin,
             ", key ", options.key, options.require_key ? "" : " if any", options.partial ? ", partial" : "",
             options.split ? concat(", split ", *options.split) : "", ", templates ",
             wikitext::hash(*options.templates));
  for (const uint64_t file : options.held_out) line += concat(", without ", file);
  // Which plugins an archive needs shows only as it is read, so all that could be used count.
  if (!options.formats) return line;
  for (const FormatPlugin& plugin : options.formats->all())
    line += concat(", ", plugin.name, " ", plugin.version);
  return line;
}

bool looks_like_dump(const std::vector<InputFile>& files, const ReadOptions& options) {
  return options.format == Format::mediawiki || std::ranges::any_of(files, [](const InputFile& file) {
           return file.path.filename().native().find(".xml") != std::string::npos;
         });
}

}  // namespace m3d::documents
