// Checks a config against the schema and the manifests, and fills in the defaults.
#pragma once

#include <optional>
#include <span>

#include "core/config/findings.hpp"
#include "core/config/spec.hpp"

namespace m3d::core {

class Catalog;

/// A wrong value becomes a finding, and its default stands in, so that later checks can still run.
class Resolver {
 public:
  Resolver(const Catalog& catalog, Findings& findings) : catalog_(catalog), findings_(findings) {}

  /// Resolves a whole config, whose sections are `schema`.
  Setting resolve(const Setting& written, const std::vector<OptionSpec>& schema);
  /// Resolves the options of one component, which is then to be found at `path`.
  Setting resolve(const Setting& written, const ComponentSpec& component, const std::string& path);

  /// From now on, a required option that is left out only marks its table incomplete.
  void allow_missing() { report_missing_ = false; }

 private:
  using Specs = std::vector<const OptionSpec*>;

  void fill(Setting& table, const Setting& written, const Specs& specs);
  void fill_default(Setting& table, const OptionSpec& spec);
  void report_unknown(const Setting& table, const Setting& entry, const Specs& specs);

  std::optional<Setting> option(const Setting& written, const OptionSpec& spec, const std::string& path);
  std::optional<Setting> element(const Setting& written, const OptionSpec& spec, const std::string& path);
  std::optional<Setting> scalar(const Setting& written, const OptionSpec& spec, const std::string& path);
  std::optional<Setting> flags(const Setting& written, const OptionSpec& spec, const std::string& path);
  std::optional<Setting> component(const Setting& written, const OptionSpec& spec, const std::string& path);
  std::optional<Setting> default_type(const OptionSpec& spec) const;
  const ComponentSpec* pick(const Setting& name, const std::string& kind, const std::string& slot);
  Setting with_options(const Setting& written, const ComponentSpec& picked, Specs specs,
                       const std::string& path);
  std::nullopt_t refuse(const Setting& written, const std::string& path, const std::string& expectation);

  const Catalog& catalog_;
  Findings& findings_;
  std::span<const OptionSpec> schema_;
  const Setting* root_ = nullptr;  ///< The sections that have been resolved so far.
  bool report_missing_ = true;
  int depth_ = 0;
};

/// Fills in each `default_from` below `table` whose source is in `config` by now.
void derive_defaults(Setting& table, const Setting& config);

/// Throws if a required option below `table` still waits for its `default_from`.
void require_derived(const Setting& table);

}  // namespace m3d::core
