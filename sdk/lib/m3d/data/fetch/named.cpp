#include <m3d/download.h>
#include <regex.h>

#include <m3d/data/catalog.hpp>
#include <m3d/data/fetch/named.hpp>

namespace m3d::fetch {

bool NamedDownload::claims(const std::string& name) const {
  regex_t pattern;
  if (regcomp(&pattern, concat("^(", names, ")$").c_str(), REG_EXTENDED | REG_NOSUB) != 0)
    throw bad_input("the download \"", plugin, "\" provides `names` that are no regular expression: ", names);
  const bool matches = regexec(&pattern, name.c_str(), 0, nullptr, 0) == 0;
  regfree(&pattern);
  return matches;
}

std::filesystem::path NamedDownload::fetch(const Context& context, const std::string& name,
                                           const std::string& checksum) const {
  const m3d_instance instance = context.create_named(M3D_DOWNLOAD_KIND, plugin.c_str());
  const char* path = "";
  call(static_cast<const m3d_download*>(instance.table)->fetch, instance.self, name.c_str(), checksum.c_str(),
       &path);
  return path;
}

std::vector<NamedDownload> named_downloads(const Context& context) {
  std::vector<NamedDownload> all;
  catalog::for_each_offer(context, M3D_DOWNLOAD_KIND, [&](const m3d_offer& offer) {
    const Option facts(offer.provides);
    all.push_back({offer.name, catalog::text_of(facts["names"]),
                   facts["example"] ? facts["example"].text() : offer.name,
                   catalog::text_of(facts["contact"]), catalog::strings_of(facts["domains"])});
  });
  return all;
}

}  // namespace m3d::fetch
