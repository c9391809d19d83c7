// Applies tables/targets.yaml to the draft, and completes its model.
#include <algorithm>
#include <cmath>

#include "draft.hpp"
#include "tool.hpp"

namespace m3d::convert {
namespace {

double round_up(double value, double multiple) { return std::ceil(value / multiple) * multiple; }

void drop_inapplicable(Draft& draft, const Node& target) {
  for (const Node& condition : target["only"].children) {
    if (std::ranges::count(split(condition.text), draft[condition.key].text) == 0) draft.erase(target.key);
  }
}

/// GPT-NeoX gives a gated MLP's width as the sum of its three matrices'.
void complete_mlp(Draft& draft) {
  if (!draft.has("source.mlp_multiple") || !draft.has("model.hidden") || draft.has("model.ffn_hidden"))
    return;
  const bool gated = draft["model.activation"].text.ends_with("glu");
  double width = draft.number(
      "source.mlp_width", std::floor(draft.number("source.mlp_factor", 4) * draft.number("model.hidden")));
  if (gated) width = std::floor(std::floor(width * 2 / 3) / 2);
  draft.derive("model.ffn_hidden", round_up(width, draft.number("source.mlp_multiple")),
               {"source.mlp_width", "source.mlp_factor", "source.mlp_multiple"},
               gated ? "a third of GPT-NeoX's gated width" : "");
}

/// The sources pad the vocabulary with rows that take part in the softmax, so they belong to the model.
void complete_vocabulary(Draft& draft, const VocabularySize& vocabulary_size) {
  if (draft.has("model.vocab") || !draft.has("source.vocab_multiple")) return;
  std::optional<double> size = vocabulary_size(draft["tokenizer.path"].text, draft["tokenizer.merges"].text);
  std::string whose = "the tokenizer's ";
  std::vector<std::string> from{"source.extra_ids", "source.vocab_multiple"};
  if (!size && draft.has("source.vocab")) {
    size = draft.number("source.vocab");
    whose = "";
    from.insert(from.begin(), "source.vocab");
  } else if (!size && draft.has("source.usual_vocab") && draft["source.tokenizer"].text != "other") {
    size = draft.number("source.usual_vocab");
    whose = draft["source.tokenizer"].text == "bpe" ? "GPT-2's " : "BERT's ";
    if (draft.has("tokenizer.path")) {
      draft.note(Note::supply, concat("model.vocab: ", draft["tokenizer.path"].brief(),
                                      " is not here, and is taken to have ", whose, *size, " tokens"));
    }
  }
  const double multiple = draft.number("source.vocab_multiple") * draft.number("parallel.tensor", 1);
  const std::string padding = "padded to a multiple of " + Node::of_number(multiple).text;
  if (!size) {
    return draft.note(Note::supply, "model.vocab: the tokenizer is not here; give its size, " + padding,
                      from);
  }
  from.emplace_back("source.tokenizer");
  draft.derive("model.vocab", round_up(*size + draft.number("source.extra_ids"), multiple), from,
               concat(whose, Node::of_number(*size).text, ", ", padding));
}

void complete_model(Draft& draft, const VocabularySize& vocabulary_size) {
  complete_mlp(draft);
  complete_vocabulary(draft, vocabulary_size);
  if (draft.has("source.small_init") && draft.has("model.hidden")) {
    draft.derive("model.init_std", std::sqrt(2 / (5 * draft.number("model.hidden"))), {"source.small_init"},
                 "sqrt(2 / (5 * hidden))");
    if (draft["source.scaled_output"].text == "true") {
      draft.note(Note::changes, draft.origin("source.small_init") +
                                    ": in m3d, this also scales the layers that feed the residual stream");
    }
  }
  if (draft["model.type"].text == "bert" && !draft.has("tokenizer.path"))
    draft.note(Note::supply, "tokenizer.path: the vocabulary, in which BERT finds its [MASK]");
}

bool is_supplied(const Draft& draft, const std::string& key) {
  if (key == "train.steps" && (draft.has("train.tokens") || draft.has("train.epochs"))) return true;
  return draft.has(key) || (key == "data.path" && draft.has("data.sources"));
}

/// Notes the paths that still hold a ${...}.
void note_unfinished(Draft& draft, const Node& target) {
  const Fact* fact = draft.find(target.key);
  if (fact == nullptr || target.key.starts_with("source.")) return;
  for (const Entry* entry : fact->entries) {
    if (!entry->missing.empty() && !draft.explained.contains(entry))
      draft.note(Note::supply, *entry, entry->missing + "; give it with --define NAME=VALUE");
  }
}

}  // namespace

void complete(Draft& draft, const VocabularySize& vocabulary_size) {
  const std::vector<Node>& targets = table("targets").children;
  for (const Node& target : targets) {
    const Node& replaced = target["replaces"];
    if (!replaced) continue;
    drop_inapplicable(draft, target);
    if (!draft.has(target.key)) continue;
    // A key that only picked this one, such as `fsdp`, has had its effect too.
    std::vector<std::string> from{target.key};
    for (const Node& condition : target["only"].children) from.push_back(condition.key);
    draft.derive(replaced.text, draft[target.key], from);
  }
  complete_model(draft, vocabulary_size);
  complete_data(draft);
  complete_training(draft);
  complete_checkpoints(draft);
  complete_profilers(draft);
  for (const Node& target : targets) {
    drop_inapplicable(draft, target);
    note_unfinished(draft, target);
    if (target["needs"] && !is_supplied(draft, target.key)) {
      draft.note(Note::supply, concat(target.key, ": ", target["needs"].text));
      draft.lacking.insert(target.key);
    }
  }
}

}  // namespace m3d::convert
