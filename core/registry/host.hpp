// What one rank's plugins share: the config, the threads and the declared parameters.
#pragma once

#include <m3d/support/io/messages.hpp>
#include <m3d/support/os/thread_pool.hpp>
#include <map>

#include "core/config/config.hpp"
#include "core/config/derived.hpp"
#include "core/graph/parameters.hpp"
#include "core/registry/component.hpp"
#include "core/registry/option_reads.hpp"

namespace m3d::core {

using io::Messages;
using os::ThreadPool;

/// Creates components and serves them. It must outlive them. Hosts share nothing that changes, so
/// several ranks can be threads of one process.
class Host {
 public:
  /// It has `run.threads` threads, or else one for each of `cores`. With no cores, it starts none.
  Host(const Config& config, Messages& messages, int cores = os::usable_cores())
      : Host(config, config.root, messages, cores) {}
  /// Plugins see `shown` in place of the config's own tree.
  Host(const Config& config, Setting shown, Messages& messages, int cores);

  const Config& config() const { return config_; }
  const Catalog& catalog() const { return config_.catalog; }
  const Options& options() const { return config_.options; }
  /// The config with what has been derived from it, as plugins read it.
  const Setting& effective_config() const { return effective_.tree(); }
  void show(const Derived& derived) { effective_.show(derived); }
  OptionReads& reads() { return reads_; }
  const OptionReads& reads() const { return reads_; }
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

  /// Further services, by their versioned names, and what serves them.
  std::map<std::string, const void*, std::less<>> services;
  void* service_owner = nullptr;

 private:
  const m3d_plugin& plugin_of(const ComponentSpec& spec);

  const Config& config_;
  EffectiveConfig effective_;
  OptionReads reads_;
  Messages& messages_;
  ThreadPool threads_;
  Parameters parameters_;
  std::map<const ComponentSpec*, const m3d_plugin*> loaded_;
  std::vector<const ComponentSpec*> with_kernels_;
  std::deque<OptionView> views_;
  std::map<std::string, const m3d_option*> latest_views_;  ///< By path.
};

/// m3d_context::service, for a context whose `host` is a Component.
const void* find_service(const m3d_context* context, const char* name);

}  // namespace m3d::core
