// What one rank's plugins share: the config, the threads and the declared parameters.
#pragma once

#include <map>

#include "core/base/messages.hpp"
#include "core/base/thread_pool.hpp"
#include "core/graph/parameters.hpp"
#include "core/registry/catalog.hpp"
#include "core/registry/component.hpp"

namespace m3d::core {

/// Creates components and serves them. It must outlive them. Hosts share nothing that changes, so
/// several ranks can be threads of one process.
class Host {
 public:
  /// It has `run.threads` threads, or else one for each of `cores`. With no cores, it starts none.
  Host(const Catalog& catalog, Setting config, Messages& messages, int cores = usable_cores());

  const Catalog& catalog() const { return catalog_; }
  /// The resolved config. The run writes its automatic choices into it.
  Setting& config() { return config_; }
  const Setting& config() const { return config_; }
  Messages& messages() const { return messages_; }
  ThreadPool& threads() { return threads_; }
  Parameters& parameters() { return parameters_; }
  const Parameters& parameters() const { return parameters_; }

  /// The choice of a component by name, with its default options.
  Setting choose(const std::string& interface_name, const std::string& name) const;
  /// Loads the library of the component that `choice` picks, and creates the component.
  std::unique_ptr<Component> create(const std::string& interface_name, Setting choice,
                                    const m3d_option* inherited = nullptr, const std::string& path = "");
  /// The components created so far that bring kernels of their own.
  const std::vector<const ComponentSpec*>& with_kernels() const { return with_kernels_; }

  /// A hash of each library that is loaded, under a description of it.
  std::map<std::string, std::string> library_hashes() const;

  /// The random key of a component or parameter: a hash of the run's seed and its path.
  uint64_t key_for(std::string_view path) const;

  /// A snapshot of a setting that lives as long as the host, or nullptr. Callers share it until the setting
  /// changes.
  const m3d_option* view_setting(const char* path);

  /// Services that the program adds to the core's, by their versioned names.
  std::map<std::string, const void*, std::less<>> services;

 private:
  const m3d_plugin& plugin_of(const ComponentSpec& spec);
  const m3d_option* snapshot(const char* path, const Setting& setting);

  const Catalog& catalog_;
  Setting config_;
  Messages& messages_;
  ThreadPool threads_;
  Parameters parameters_;
  std::map<const ComponentSpec*, const m3d_plugin*> loaded_;
  std::vector<const ComponentSpec*> with_kernels_;
  std::deque<OptionView> views_;
  std::map<std::string, const m3d_option*> latest_views_;  ///< By path.
};

}  // namespace m3d::core
