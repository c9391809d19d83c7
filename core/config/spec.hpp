// What a manifest declares: components and their options. docs/plugins.md describes the format.
#pragma once

#include <optional>

#include "core/config/setting.hpp"

namespace m3d::core {

enum class OptionType { boolean, integer, number, string, path, flags, table, component };

struct OptionSpec {
  std::string name;
  OptionType type = OptionType::string;
  std::string description;
  std::optional<Setting> default_value;
  /// If set, a resumed run keeps its checkpoint's value, and takes this one if the checkpoint has none.
  std::optional<Setting> earlier_default;
  std::vector<std::string> default_from;
  bool required = false;
  bool positional = false;

  std::optional<double> min, max, above, below;
  std::vector<Setting> choices;

  bool list = false;
  std::size_t length = 0;  ///< Of the list; 0 is any.
  std::string keys;        ///< If set, the option is a table whose keys name components of this kind.
  std::vector<std::string> flags;
  std::string kind;
  std::string slot;
  std::string automatic;  ///< A name that picks no component yet, and leaves the choice to the run.
  std::vector<OptionSpec> options;

  /// "a list of 2 numbers, each at least 0".
  std::string expectation() const;
  /// The same for one element, if it is a list.
  std::string element_expectation() const;
  const char* type_name() const;
};

/// A fact that a component provides if it hides a built-in one. So a checkpoint tells the two apart.
inline constexpr const char* replaces_built_in = "replaces_built_in";

struct ComponentSpec {
  std::string kind;
  std::string name;
  std::string description;
  std::string folder;
  std::vector<std::string> examples;
  Setting provides;
  std::vector<OptionSpec> options;
  /// The options of the components above it, and the arguments, that it reads. If the manifest has this list,
  /// an option of its own counts as read only once a component looks it up.
  std::optional<std::vector<std::string>> reads;
  std::vector<std::string> settings;  ///< The paths that it reads with m3d_components::setting.
  std::string unusable;               ///< If set, why picking it is an error.
  bool built_in = false;              ///< Whether it is in the last of the folders searched.
  std::vector<std::string> hidden;    ///< Later folders that offer the same name.

  /// A provided string, or "".
  std::string provided(std::string_view key) const;
  int64_t priority() const;
};

/// How a command's option is typed: "--append-eod", or "INPUT" for a positional one.
std::string flag_of(const OptionSpec& option);

/// Reads a table of option declarations. A mistake in them throws.
std::vector<OptionSpec> parse_options(const Setting& declarations);

/// Reads the table `[kind.name]` of a manifest into `spec`.
void parse_component(const Setting& declaration, ComponentSpec& spec);

}  // namespace m3d::core
