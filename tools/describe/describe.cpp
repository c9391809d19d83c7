#include "tools/describe/describe.hpp"

#include <algorithm>

namespace m3d::describe {

std::vector<const core::ComponentSpec*> candidates(const core::OptionSpec& option,
                                                   const core::Catalog& catalog) {
  std::vector<const core::ComponentSpec*> found = catalog.of_kind(option.kind);
  std::erase_if(found, [&](const core::ComponentSpec* spec) {
    return !option.slot.empty() && spec->provided("slot") != option.slot;
  });
  return found;
}

std::vector<const core::OptionSpec*> keys_of(const core::OptionSpec& option,
                                             const core::ComponentSpec& picked) {
  std::vector<const core::OptionSpec*> keys;
  for (const core::OptionSpec& shared : option.options) {
    if (shared.name != "type" &&
        std::ranges::count(picked.options, shared.name, &core::OptionSpec::name) == 0)
      keys.push_back(&shared);
  }
  for (const core::OptionSpec& own : picked.options) keys.push_back(&own);
  return keys;
}

}  // namespace m3d::describe
