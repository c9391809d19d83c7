// All that the manifests offer, in the forms that editors, readers and shells take.
#pragma once

#include "core/command/invocation.hpp"
#include "core/config/config.hpp"
#include "core/config/json.hpp"
#include "core/registry/catalog.hpp"

namespace m3d::describe {

using core::Json;

/// A JSON Schema, draft 7, for train.toml.
Json json_schema(const std::vector<core::OptionSpec>& sections, const core::Catalog& catalog);

/// A reference of every section, component and command.
std::string markdown_reference(const std::vector<core::OptionSpec>& sections, const core::Catalog& catalog,
                               const std::vector<core::Command>& commands);

/// A script that completes commands, flags, and the keys and values of `--set`.
std::string bash_completion(const std::vector<core::OptionSpec>& sections, const core::Catalog& catalog,
                            const std::vector<core::Command>& commands);

/// The components that an option may pick.
std::vector<const core::ComponentSpec*> candidates(const core::OptionSpec& option,
                                                   const core::Catalog& catalog);

/// The keys that a table takes once `option` has picked `picked`. The component's own hide the option's.
std::vector<const core::OptionSpec*> keys_of(const core::OptionSpec& option,
                                             const core::ComponentSpec& picked);

}  // namespace m3d::describe
