// Loading a plugin's shared library, and checking what it offers.
#pragma once

#include <m3d/plugin.h>

#include <span>
#include <string>
#include <vector>

#include "core/config/spec.hpp"

namespace m3d::core {

struct Interface {
  struct Function {
    const char* name;
    std::size_t offset;
  };

  const char* name;
  std::size_t first_size;  ///< Of its table when it was first published. Later members are optional.
  std::size_t size;        ///< Of its table in this host.
  std::vector<Function> required;
};

std::span<const Interface> interfaces();
/// nullptr for a kind that only plugins have agreed on.
const Interface* find_interface(std::string_view name);

/// "m3d.layer/1" gives "layer".
std::string kind_of(std::string_view interface_name);

/// Loads `folder`/plugin.so for the life of the process. Loading it again is cheap.
const m3d_plugin& load_plugin(const std::string& folder);

/// A component's table for an interface, or nullptr. One that is too short, or lacks a function, throws.
const m3d_component* find_table(const m3d_plugin& plugin, const ComponentSpec& spec,
                                const std::string& interface_name);

/// A copy of a table, with zeros for the members that this host knows and the plugin's headers did not.
std::vector<uint64_t> widened_table(const m3d_component& table, std::string_view interface_name);

}  // namespace m3d::core
