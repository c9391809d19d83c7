#include "core/registry/library.hpp"

#include <dlfcn.h>

#include <boost/dll/shared_library.hpp>
#include <m3d/support/text/words.hpp>
#include <mutex>

#include "core/base/sized.hpp"
#include "core/registry/catalog.hpp"

namespace m3d::core {

const m3d_plugin& load_plugin(const std::string& folder) {
  namespace dll = boost::dll;
  const std::string file = folder + "/plugin.so";
  // Binding now finds a missing symbol here, not in the middle of a run. The library is never
  // unloaded, because its code may still be in use by exceptions, threads or exit handlers.
  const auto mode = dll::load_mode::rtld_now | dll::load_mode::rtld_local |
                    static_cast<dll::load_mode::type>(RTLD_NODELETE);
  // Ranks that are threads load at once, and ThreadSanitizer cannot see the loader's own lock.
  static std::mutex loading;
  const std::lock_guard lock(loading);
  dll::fs::error_code error;
  const dll::shared_library library(file, mode, error);
  if (error) {
    const char* reason = dlerror();
    throw bad_input("cannot load the plugin in {}: {}", folder, reason != nullptr ? reason : error.message());
  }
  if (!library.has(M3D_PLUGIN_ENTRY)) {
    throw bad_input("{} is not an m3d plugin: it does not export the symbol {}", file, M3D_PLUGIN_ENTRY);
  }
  const m3d_plugin* plugin = library.get<m3d_plugin_entry_function>(M3D_PLUGIN_ENTRY)();
  if (plugin == nullptr || !M3D_HAS(m3d_plugin, plugin, find) || plugin->find == nullptr) {
    throw bad_input("{}: {} did not return a complete m3d_plugin", file, M3D_PLUGIN_ENTRY);
  }
  const std::string too_new = abi_mismatch(folder, plugin->oldest_host);
  if (!too_new.empty()) throw Error(M3D_BAD_INPUT, too_new);
  return *plugin;
}

const m3d_component* find_table(const m3d_plugin& plugin, const ComponentSpec& spec,
                                const std::string& interface_name) {
  const auto* table =
      static_cast<const m3d_component*>(plugin.find(interface_name.c_str(), spec.name.c_str()));
  if (table == nullptr) return nullptr;
  const Interface* known = find_interface(interface_name);
  const std::size_t least = known != nullptr ? known->first_size : sizeof(m3d_component);
  const auto incomplete = [&](const std::string& reason) {
    return bad_input("{}/plugin.so: the {} table of {} is incomplete: {}", spec.folder, interface_name,
                     in_quotes(spec.name), reason);
  };
  if (table->size < least || table->size > largest_struct)
    throw incomplete(fmt::format("it states {} bytes, and needs {}", table->size, least));
  if (table->create == nullptr || table->destroy == nullptr)
    throw incomplete("it lacks `create` or `destroy`");
  if (known == nullptr) return table;
  for (const auto& [function, offset] : known->required) {
    void* pointer = nullptr;
    std::memcpy(&pointer, reinterpret_cast<const char*>(table) + offset, sizeof pointer);
    if (pointer == nullptr) throw incomplete(fmt::format("it has no `{}`", function));
  }
  return table;
}

std::vector<uint64_t> widened_table(const m3d_component& table, std::string_view interface_name) {
  const Interface* known = find_interface(interface_name);
  std::vector<uint64_t> words((std::max<uint64_t>(table.size, known != nullptr ? known->size : 0) + 7) / 8);
  std::memcpy(words.data(), &table, table.size);
  return words;
}

}  // namespace m3d::core
