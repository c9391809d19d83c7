#include <algorithm>
#include <m3d/data/catalog.hpp>
#include <m3d/data/documents/formats.hpp>
#include <m3d/data/documents/names.hpp>

namespace m3d::documents {
namespace {

bool starts_with_any(std::string_view head, const std::vector<std::string>& starts) {
  return std::ranges::any_of(starts, [&](const std::string& start) { return head.starts_with(start); });
}

FormatPlugin plugin_of(const m3d_offer& offer) {
  const Option facts(offer.provides);
  FormatPlugin plugin{.name = offer.name,
                      .extensions = catalog::strings_of(facts["extensions"]),
                      .magic = catalog::strings_of(facts["magic"]),
                      .text_starts = catalog::strings_of(facts["text_starts"]),
                      .options = catalog::strings_of(facts["options"]),
                      .text_column = catalog::text_of(facts["text_column"]),
                      .accepts_partial = facts["accepts_partial"] && facts["accepts_partial"].boolean()};
  const std::string access = facts["access"] ? facts["access"].raw().text : "bytes";
  if (access == "text") {
    plugin.access = FormatPlugin::Access::text;
  } else if (access == "random") {
    plugin.access = FormatPlugin::Access::random;
  } else if (access != "bytes") {
    throw facts["access"].error("must be \"bytes\", \"text\" or \"random\"");
  }
  if (!plugin.text_starts.empty() && access != "text")
    throw facts["text_starts"].error("needs access = \"text\"");
  plugin.version = concat(facts["version"].integer_or(0), catalog::build_of(offer));
  return plugin;
}

}  // namespace

Formats::Formats(const Context& context) : context_(context) {
  catalog::for_each_offer(context, M3D_FORMAT_KIND,
                          [&](const m3d_offer& offer) { plugins_.push_back(plugin_of(offer)); });
}

void Formats::apply_options() {
  for (FormatPlugin& plugin : plugins_) {
    const auto is_set = [&](const std::string& key) { return static_cast<bool>(context_[key]); };
    if (std::ranges::count_if(plugin.options, is_set) == 0) continue;
    const m3d_format& format = load(plugin);
    if (format.fingerprint != nullptr)
      plugin.version += concat(" options ", format.fingerprint(plugin.instance.self));
  }
}

const FormatPlugin* Formats::named(std::string_view name) const {
  const auto found = std::ranges::find(plugins_, name, &FormatPlugin::name);
  return found != plugins_.end() ? &*found : nullptr;
}

const FormatPlugin* Formats::claiming(std::string_view file, std::string_view head) const {
  for (const FormatPlugin& plugin : plugins_) {
    if (starts_with_any(head, plugin.magic)) return &plugin;
  }
  const std::string ending = extension(file);
  for (const FormatPlugin& plugin : plugins_) {
    if (std::ranges::count(plugin.extensions, ending) > 0) return &plugin;
  }
  return nullptr;
}

const FormatPlugin* Formats::claiming_text(std::string_view head) const {
  for (const FormatPlugin& plugin : plugins_) {
    if (!starts_with_any(head, plugin.text_starts)) continue;
    const m3d_format& format = load(plugin);
    if (format.recognize == nullptr || format.recognize(plugin.instance.self, head.data(), head.size()) != 0)
      return &plugin;
  }
  return nullptr;
}

const m3d_format& Formats::load(const FormatPlugin& plugin) const {
  if (plugin.instance.table == nullptr)
    plugin.instance = context_.create_named(M3D_FORMAT_KIND, plugin.name.c_str());
  return *static_cast<const m3d_format*>(plugin.instance.table);
}

}  // namespace m3d::documents
