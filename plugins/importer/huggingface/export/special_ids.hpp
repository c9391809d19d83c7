// The start, stop and padding ids of an export.
#pragma once

#include "tokenizer.hpp"

namespace m3d::huggingface {

/// Puts the source's ids into `config`, or else the tokenizer's. A causal model also gets a
/// generation_config.json among the tokenizer's files.
void write_special_ids(const Context& context, SourceMetadata metadata, bool causal, Json& config,
                       ExportedTokenizer& tokenizer);

}  // namespace m3d::huggingface
