#include <m3d/catalog.h>

#include <algorithm>
#include <m3d/data/documents/formats.hpp>
#include <m3d/data/documents/names.hpp>
#include <m3d/data/indexed/hash.hpp>
#include <m3d/support/io/file.hpp>

namespace m3d::documents {
namespace {

/// A list of strings, or one. Empty ones would claim every file.
std::vector<std::string> claims_in(const Option& fact) {
  std::vector<std::string> claims;
  for (const Option& each : fact&& fact.raw().form == M3D_TEXT ? std::vector{fact} : fact.list()) {
    if (each.raw().form == M3D_TEXT && !each.text().empty()) claims.push_back(each.text());
  }
  return claims;
}

FormatPlugin plugin_of(const m3d_offer& offer) {
  const Option facts(offer.provides);
  FormatPlugin plugin{offer.name, claims_in(facts["extensions"]), claims_in(facts["magic"])};
  const std::string access = facts["access"] ? facts["access"].raw().text : "bytes";
  if (access == "text") {
    plugin.access = FormatPlugin::Access::text;
  } else if (access == "random") {
    plugin.access = FormatPlugin::Access::random;
  } else if (access != "bytes") {
    throw facts["access"].error("must be \"bytes\", \"text\" or \"random\"");
  }
  plugin.version = concat(facts["version"].integer_or(0));
  if (offer.folder == nullptr) return plugin;
  uint64_t build = 0;
  for (const char* name : {"/plugin.toml", "/plugin.so"}) {
    const std::filesystem::path file = concat(offer.folder, name);
    if (std::filesystem::exists(file)) build = indexed::hash(io::MappedFile(file).bytes(), build);
  }
  plugin.version += concat(" build ", build);
  return plugin;
}

}  // namespace

Formats::Formats(const Context& context) : context_(context) {
  std::exception_ptr error;
  auto add = [&](const m3d_offer& offer) {
    try {
      plugins_.push_back(plugin_of(offer));
    } catch (...) {
      error = std::current_exception();
    }
  };
  const auto visit = [](void* to, const m3d_offer* offer) { (*static_cast<decltype(add)*>(to))(*offer); };
  call(context.service<m3d_catalog>(M3D_CATALOG).list, context.raw(), M3D_FORMAT_KIND, +visit, &add);
  if (error) std::rethrow_exception(error);
}

const FormatPlugin* Formats::named(std::string_view name) const {
  const auto found = std::ranges::find(plugins_, name, &FormatPlugin::name);
  return found != plugins_.end() ? &*found : nullptr;
}

const FormatPlugin* Formats::claiming(std::string_view file, std::string_view head) const {
  for (const FormatPlugin& plugin : plugins_) {
    if (std::ranges::any_of(plugin.magic, [&](const std::string& magic) { return head.starts_with(magic); }))
      return &plugin;
  }
  const std::string ending = extension(file);
  for (const FormatPlugin& plugin : plugins_) {
    if (std::ranges::count(plugin.extensions, ending) > 0) return &plugin;
  }
  return nullptr;
}

const m3d_instance& Formats::load(const FormatPlugin& plugin) const {
  if (plugin.instance.table == nullptr)
    plugin.instance = context_.create_named(M3D_FORMAT_KIND, plugin.name.c_str());
  return plugin.instance;
}

}  // namespace m3d::documents
