// The stages of a tokenizer.json: normalizer, pre-tokenizer, model, post-processor and decoder.
#pragma once

#include "loaders/vocabulary_json.hpp"

namespace m3d::tokenizer {

/// Reads them into a description that has its vocabulary. Every key is either applied, unable to change an
/// id, or refused.
void read_stages(const Json& file, Description& description);

/// The steps that a stage consists of, with sequences opened. `list_key` is such as "normalizers".
std::vector<Object> steps_of(Object& root, const std::string& key, const std::string& list_key);

}  // namespace m3d::tokenizer
