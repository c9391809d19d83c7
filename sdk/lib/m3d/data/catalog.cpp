#include <m3d/data/catalog.hpp>
#include <m3d/data/indexed/checksums.hpp>
#include <m3d/support/io/file.hpp>

namespace m3d::catalog {

void for_each_offer(const Context& context, const char* kind,
                    const std::function<void(const m3d_offer&)>& visit) {
  std::exception_ptr error;  // It must not pass through the host's frames.
  auto guarded = [&](const m3d_offer& offer) {
    try {
      visit(offer);
    } catch (...) {
      error = std::current_exception();
    }
  };
  const auto pass = [](void* to, const m3d_offer* offer) { (*static_cast<decltype(guarded)*>(to))(*offer); };
  call(context.service<m3d_catalog>(M3D_CATALOG).list, context.raw(), kind, +pass, &guarded);
  if (error) std::rethrow_exception(error);
}

std::vector<std::string> strings_of(const Option& fact) {
  std::vector<std::string> strings;
  const bool single = fact && fact.raw().form == M3D_TEXT;
  for (const Option& each : single ? std::vector{fact} : fact.list()) {
    if (each.raw().form == M3D_TEXT && !each.text().empty()) strings.push_back(each.text());
  }
  return strings;
}

std::string text_of(const Option& fact) { return fact ? fact.text() : ""; }

std::string build_of(const m3d_offer& offer) {
  if (offer.folder == nullptr) return "";
  uint64_t build = 0;
  for (const char* name : {"/plugin.toml", "/plugin.so"}) {
    const std::filesystem::path file = concat(offer.folder, name);
    if (std::filesystem::exists(file)) build = indexed::hash(io::MappedFile(file).bytes(), build);
  }
  return concat(" build ", build);
}

}  // namespace m3d::catalog
