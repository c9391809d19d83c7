// A run's tokenizer, as the files that Transformers reads.
#pragma once

#include <m3d/context.hpp>
#include <m3d/tokenizer.hpp>

#include "families/metadata.hpp"

namespace m3d::huggingface {

struct ExportedTokenizer {
  Vocabulary vocabulary;
  TokenizerFiles files;
};

/// Loads the run's tokenizer and has it write its files. The result is empty if the run had none. It throws
/// if the tokenizer has changed since the run.
ExportedTokenizer export_tokenizer(const Context& context, const Checkpoint& checkpoint, bool is_bert);

}  // namespace m3d::huggingface
