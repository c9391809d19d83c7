#include "special_ids.hpp"

namespace m3d::weights {
namespace {

/// An id that is lacking is null: left out, it would take the family's usual one.
Json ids_of_tokenizer(const TokenizerFiles& files, bool causal) {
  const auto id = [](int32_t value) { return value >= 0 ? Json(value) : Json(); };
  const Vocabulary& vocabulary = files.vocabulary;
  const int32_t end = causal ? vocabulary.end_of_document : -1;
  // With no start token of its own, a document starts after the end of the last.
  const int32_t start = causal && vocabulary.start_count > 0 ? vocabulary.start[0]
                        : files.beginning >= 0               ? files.beginning
                                                             : end;
  return {{"bos_token_id", id(start)}, {"eos_token_id", id(end)}, {"pad_token_id", id(vocabulary.padding)}};
}

}  // namespace

void write_special_ids(const Context& context, Origin origin, bool causal, Json& config,
                       TokenizerFiles& files) {
  Json ids = ids_of_tokenizer(files, causal);
  if (!origin.token_ids.is_null()) {
    // Transformers never trains the padding id's embedding, so a model that had none gains none.
    ids.erase("pad_token_id");
    ids.update(origin.token_ids);
  }
  config.update(ids);
  if (!causal) return;

  origin.token_ids = ids;
  Json& generation = origin.generation_config;
  if (generation.is_null()) {
    generation = Json::object();
    for (const auto& entry : ids.items()) {
      if (!entry.value().is_null()) generation[entry.key()] = entry.value();
    }
  }
  files.contents["generation_config.json"] = generation.dump(2) + "\n";
  if (const int32_t end = files.vocabulary.end_of_document;
      end >= 0 && std::ranges::count(origin.stop_ids(), end) == 0) {
    context.note(concat("warning: the tokenizer ends a document with the id ", end,
                        ", which is not among the source's eos_token_id; Transformers will not stop at it"));
  }
}

}  // namespace m3d::weights
