// Writes bos_token_id, eos_token_id, pad_token_id and generation_config.json.
#include "special_ids.hpp"

namespace m3d::huggingface {
namespace {

/// A missing id is written as null, since Transformers would fill in the family's default for an absent key.
Json ids_of_tokenizer(const ExportedTokenizer& tokenizer, bool causal) {
  const auto id = [](int32_t value) { return value >= 0 ? Json(value) : Json(); };
  const Vocabulary& vocabulary = tokenizer.vocabulary;
  const int32_t end = causal ? vocabulary.end_of_document : -1;
  // With no start token of its own, a document starts after the end of the last.
  const int32_t start = causal && vocabulary.start_count > 0 ? vocabulary.start[0]
                        : tokenizer.files.beginning >= 0     ? tokenizer.files.beginning
                                                             : end;
  return {
      {"bos_token_id", id(start)}, {"eos_token_id", id(end)}, {"pad_token_id", id(tokenizer.files.padding)}};
}

}  // namespace

void write_special_ids(const Context& context, SourceMetadata metadata, bool causal, Json& config,
                       ExportedTokenizer& tokenizer) {
  Json ids = ids_of_tokenizer(tokenizer, causal);
  if (!metadata.token_ids.is_null()) {
    // Transformers never trains the padding id's embedding, so a model that had none gains none.
    ids.erase("pad_token_id");
    ids.update(metadata.token_ids);
  }
  config.update(ids);
  if (!causal) return;

  metadata.token_ids = ids;
  Json& generation = metadata.generation_config;
  if (generation.is_null()) {
    generation = Json::object();
    for (const auto& entry : ids.items()) {
      if (!entry.value().is_null()) generation[entry.key()] = entry.value();
    }
  }
  tokenizer.files.contents["generation_config.json"] = generation.dump(2) + "\n";
  if (const int32_t end = tokenizer.vocabulary.end_of_document;
      end >= 0 && std::ranges::count(metadata.stop_ids(), end) == 0) {
    context.note(concat("warning: the tokenizer ends a document with the id ", end,
                        ", which is not among the source's eos_token_id; Transformers will not stop at it"));
  }
}

}  // namespace m3d::huggingface
