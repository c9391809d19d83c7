// The start, stop and padding ids of an export.
#pragma once

#include "command/export/tokenizer_files.hpp"
#include "common/weights/origin.hpp"

namespace m3d::weights {

/// Puts the source's ids into `config`, or else the tokenizer's. A causal model also gets a
/// generation_config.json among `files`.
void write_special_ids(const Context& context, Origin origin, bool causal, Json& config,
                       TokenizerFiles& files);

}  // namespace m3d::weights
