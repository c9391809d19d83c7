// A run's tokenizer, as the files that Transformers reads.
#pragma once

#include "common/weights/checkpoint.hpp"

namespace m3d::weights {

struct TokenizerFiles {
  std::map<std::string, std::string> contents;  ///< By name.
  Vocabulary vocabulary;
  int32_t beginning = -1;  ///< The id of the tokenizer's `bos_token`.
};

/// For a checkpoint that has a tokenizer. It throws if the files have changed since the run.
TokenizerFiles tokenizer_files(const Context& context, const Checkpoint& checkpoint, bool is_bert);

}  // namespace m3d::weights
