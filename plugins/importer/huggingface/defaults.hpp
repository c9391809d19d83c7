// The keys of the config that a source decides.
#pragma once

#include "source.hpp"

namespace m3d::huggingface {

/// [model], [tokenizer] and [source] as TOML, to suit the user's own [tokenizer] if the config has one. It
/// looks at the weights if they are at hand, and downloads none.
std::string source_defaults(const Context& context, Source& source);

}  // namespace m3d::huggingface
