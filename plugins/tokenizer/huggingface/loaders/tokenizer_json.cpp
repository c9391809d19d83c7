// Hugging Face's tokenizer.json.
#include "loaders/classes.hpp"
#include "loaders/settings.hpp"

namespace m3d::tokenizer {
namespace {

constexpr std::array<std::string_view, 4> model_types{"BPE", "WordPiece", "Unigram", "WordLevel"};

/// Checks that the vocabulary has the model's form.
Description::Model read_model_type(Object& root, const Description& read) {
  if (!root.has("model") || !root.find("model")->is_object()) {
    throw bad_input(read.source,
                    ": this is not a tokenizer.json: it has no \"model\". A BPE vocabulary is "
                    "called vocab.json and lies beside merges.txt, or comes with tokenizer.merges");
  }
  Object model = root.object("model");
  const bool has_scores = model.has("vocab") && model.find("vocab")->is_array();
  // Old files leave the type out.
  const std::string type = model.text("type", model.has("merges")                     ? "BPE"
                                              : model.has("max_input_chars_per_word") ? "WordPiece"
                                              : has_scores                            ? "Unigram"
                                                                                      : "WordLevel");
  const auto* found = std::ranges::find(model_types, type);
  if (found == model_types.end()) throw model.unsupported("type");
  if (type != "Unigram") {
    model.object("vocab");
  } else if (!has_scores) {
    throw model.error("vocab", "must be a list of tokens with their scores");
  }
  if (type == "BPE" && (!model.has("merges") || !model.find("merges")->is_array())) {
    throw model.error("merges", "must be a list");
  }
  return static_cast<Description::Model>(found - model_types.begin());
}

}  // namespace

Description parse_tokenizer_json(const Source& file, const Settings& settings) {
  Draft draft{{Description::bpe, file.name, file.name + ": model.merges, entry "}, Files::tokenizer_json};
  Description& result = draft.description;
  std::vector<double> exact_scores;
  draft.file = parse_vocabulary_json(file.text, VocabularyPlace::in_model, result, &exact_scores);
  Object root(draft.file, file.name, "");
  result.model = read_model_type(root, result);
  draft.file["model"]["type"] = model_types[result.model];
  AddedTokenList added(result);
  for (Object& entry : root.objects("added_tokens")) {
    added.add(read_added_token(entry, entry.count("id", max_tokens - 1)), file.name);
  }
  for (Object& step : steps_of(root, "normalizer", "normalizers")) {
    if (draft.charsmap.empty() && step.text("type") == "Precompiled")
      draft.charsmap = step.text("precompiled_charsmap");
  }
  const ParsedSettings parsed(settings);
  const TokenizerClass* chosen = choose_class(draft, parsed);
  if (chosen != nullptr) {
    result.scores = std::move(exact_scores);  // A class has Python read them.
  } else if (settings.apply && root.has("padding") && root.object("padding").has("pad_token")) {
    result.named["pad_token"] = root.object("padding").text("pad_token");
  }
  // The first two are left over from the last batch before the file was saved. Transformers does not apply
  // them either.
  for (const char* key : {"truncation", "padding", "added_tokens"}) draft.file.erase(key);
  return build_description(std::move(draft), parsed, chosen);
}

}  // namespace m3d::tokenizer
