// The start, stop and padding ids of an export.
#pragma once

#include "common/weights/origin.hpp"
#include "tokenizer_files.hpp"

namespace m3d::weights {

/// Puts the source's ids into `config`, or else the tokenizer's. A causal model also gets a
/// generation_config.json among `files`.
void write_special_ids(const Context& context, Origin origin, bool causal, Json& config,
                       TokenizerFiles& files);

}  // namespace m3d::weights
