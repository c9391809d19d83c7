// All that the manifests offer, in the forms that editors, readers and shells take.
#pragma once

#include "core/command/invocation.hpp"
#include "core/config/config.hpp"
#include "core/config/json.hpp"
#include "core/registry/catalog.hpp"

namespace m3d::describe {

using core::ComponentSpec;
using core::Json;
using core::OptionSpec;
using core::OptionType;

/// A JSON Schema, draft 7, for train.toml.
Json json_schema(const std::vector<OptionSpec>& sections, const core::Catalog& catalog);

/// A reference of every section, component and command.
std::string markdown_reference(const std::vector<OptionSpec>& sections, const core::Catalog& catalog,
                               const std::vector<core::Command>& commands);

/// A script that completes commands, flags, and the keys and values of `--set`.
std::string bash_completion(const std::vector<OptionSpec>& sections, const core::Catalog& catalog,
                            const std::vector<core::Command>& commands);

/// The components that an option may pick.
inline std::vector<const ComponentSpec*> candidates(const OptionSpec& option, const core::Catalog& catalog) {
  std::vector<const ComponentSpec*> found = catalog.of_kind(option.kind);
  std::erase_if(found, [&](const ComponentSpec* spec) {
    return !option.slot.empty() && spec->provided("slot") != option.slot;
  });
  return found;
}

}  // namespace m3d::describe
