// The data's paths, weights and split, and how often it is validated on.
#include <cmath>

#include "draft.hpp"

namespace m3d::convert {
namespace {

struct Corpus {
  Node path;
  std::optional<double> weight;
};

/// Megatron's list: prefixes, or a weight before each.
std::vector<Corpus> corpora(const Draft& draft, const std::string& key) {
  std::vector<Node> words = draft[key].children;
  if (words.size() == 1) {  // The whole list may be one string.
    const std::vector<std::string> pieces = split(words[0].text);
    if (pieces.size() > 1 && Node::of_text(pieces[0]).number()) {
      words.clear();
      for (const std::string& piece : pieces) words.push_back(Node::of_text(piece));
    }
  }
  const bool weighted = words.size() > 1 && words[0].number();
  std::vector<Corpus> result;
  for (std::size_t i = 0; i < words.size(); i += weighted ? 2 : 1) {
    if (weighted && (i + 1 == words.size() || words[i].number().value_or(-1) < 0))
      throw bad_input(draft.origin(key), ": must be pairs of a weight and a path, but has ",
                      words[i].brief());
    result.push_back(weighted ? Corpus{words[i + 1], words[i].number()} : Corpus{words[i]});
  }
  return result;
}

/// GPT-NeoX has its weights in a list of their own, and they are equal without one.
std::vector<Corpus> weighed(const Draft& draft, const std::string& key, const std::string& weights_key) {
  std::vector<Corpus> result = corpora(draft, key);
  const Node& weights = draft[weights_key];
  if (weights && !result.empty() && weights.children.size() != result.size()) {
    throw bad_input(draft.origin(weights_key), ": must have a weight for each of the ", result.size(),
                    " paths");
  }
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (weights) result[i].weight = weights.children[i].number();
    if (!result[i].weight && draft.has("source.equal_weights")) result[i].weight = 1;
  }
  return result;
}

/// True if `held` has the proportions of the corpora for training that it is paired with.
bool weighs_alike(const std::vector<Corpus>& held, const std::vector<Corpus>& train) {
  const double first = train[0].weight.value_or(1);
  for (std::size_t i = 1; i < held.size(); ++i) {
    if (!held[i].weight) return false;  // The source samples each corpus by its size.
    const double expected = train[i].weight.value_or(1) * held[0].weight.value_or(1);
    if (std::abs(held[i].weight.value_or(1) * first - expected) > 1e-9 * expected) return false;
  }
  return first > 0;
}

/// The corpora for validation or testing. Each is to be paired with the training corpus in its place.
std::vector<Corpus> held_out(Draft& draft, const std::string& split, const std::vector<Corpus>& train) {
  const std::string key = concat("source.", split, "_data");
  const std::string weights_key = concat("source.", split, "_weights");
  std::vector<Corpus> result = weighed(draft, key, weights_key);
  const auto report = [&](const std::string& text) {
    draft.note(Note::changes, concat(draft.origin(key), ": ", text), {key, weights_key});
  };
  std::set<std::string> trained;
  for (const Corpus& corpus : train) trained.insert(corpus.path.text);
  if (std::erase_if(result, [&](const Corpus& corpus) { return trained.contains(corpus.path.text); }) > 0)
    report(
        "m3d never scores a corpus that it trains on, so it is left out here; data.split holds out a share");
  if (result.size() > train.size()) {
    report(concat("m3d takes at most one for each training corpus, so only the first ", train.size()));
    result.resize(train.size());
  }
  if (!result.empty() && !weighs_alike(result, train))
    report("m3d gives each the weight of the training corpus in its place");
  return result;
}

void complete_paths(Draft& draft) {
  const bool apart = !draft["source.train_data"].children.empty();
  const std::string key = apart ? "source.train_data" : "source.data";
  const std::vector<Corpus> train = weighed(draft, key, apart ? "source.weights" : "");
  if (train.empty() || draft.has("data.path")) return;
  if (apart && draft.has("source.data")) draft.overrule(key, "source.data");
  if (train.size() > 1 && !train[0].weight) {
    draft.note(Note::changes,
               draft.origin(key) +
                   ": has no weights, so m3d draws equally from each; Megatron-LM and NeMo draw by size");
  }
  const std::vector<Corpus> valid = held_out(draft, "valid", train);
  const std::vector<Corpus> test = held_out(draft, "test", train);
  if (apart) {
    draft.erase("source.split");
    draft.erase("source.split_by");
    draft.derive("data.split", Node::of_text("1,0,0"), {key}, "all of it is for training");
  }
  if (train.size() == 1) {
    draft.derive("data.path", train[0].path, {key});
    if (!valid.empty()) draft.derive("data.valid", valid[0].path, {"source.valid_data"});
    if (!test.empty()) draft.derive("data.test", test[0].path, {"source.test_data"});
    return;
  }
  std::vector<Node> sources(train.size(), {Node::Form::table});
  for (std::size_t i = 0; i < train.size(); ++i) {
    sources[i].add("type", Node::of_text("indexed"));
    sources[i].add("weight", Node::of_number(train[i].weight.value_or(1)));
    sources[i].add("path", train[i].path);
    if (i < valid.size()) sources[i].add("valid", valid[i].path);
    if (i < test.size()) sources[i].add("test", test[i].path);
  }
  draft.derive("data.type", Node::of_text("blend"), {key});
  draft.derive("data.sources", Node::of_list(std::move(sources)),
               {key, "source.weights", "source.valid_data", "source.valid_weights", "source.test_data",
                "source.test_weights"});
}

/// All sources count documents, in one of two roundings. NeMo's BERT has only the older one.
void complete_split_unit(Draft& draft) {
  const std::string& type = draft["data.type"].text;
  if (!draft.has("source.split_by") || (type != "indexed" && type != "blend")) return;
  const bool older_bert = draft.has("source.legacy_bert") && draft["model.type"].text == "bert";
  const bool legacy = older_bert || draft.has("source.legacy_split");
  draft.derive("data.split_by", legacy ? Node::of_text("documents_legacy") : draft["source.split_by"],
               {"source.legacy_split"}, "as the source counts and rounds");
}

void complete_split(Draft& draft) {
  if (!draft.has("source.split")) return;
  Node shares = draft["source.split"];
  if (shares.children.empty() || shares.children.size() > 3)
    throw bad_input(draft.origin("source.split"),
                    ": must be up to 3 shares, for training, validation and test");
  shares.children.resize(3, Node::of_number(0));
  draft.derive("data.split", shares, {"source.split"});
}

void complete_eval(Draft& draft) {
  const std::vector<Node>& shares = draft["data.split"].children;
  const std::vector<Node>& sources = draft["data.sources"].children;
  const bool has_own = draft.has("data.valid") || (!sources.empty() && sources[0]["valid"]);
  if (draft.number("source.eval_batches", 1) == 0) {
    draft.derive("eval.every", 0, {"source.eval_batches"});
  } else if (shares.size() > 1 && shares[1].number() == 0.0 && !has_own) {
    draft.derive("eval.every", 0, {"data.split"}, "there is no validation data");
  } else if (draft.number("source.eval_share") == 1) {
    draft.derive("eval.batches", 1e9, {"source.eval_share"}, "all of the validation data");
  } else if (draft.has("source.eval_share")) {
    draft.differs("source.eval_share", "m3d validates on a number of batches; set eval.batches");
  } else if (draft.has("source.eval_batches")) {
    draft.derive("eval.batches", draft["source.eval_batches"], {"source.eval_batches"});
  }
}

void complete_curriculum(Draft& draft) {
  if (draft["source.curriculum"].text != "true" || !draft.has("curriculum.type")) return;
  draft.derive("curriculum.type", draft["curriculum.type"], {"source.curriculum", "curriculum.type"});
  if (!draft.has("source.longest")) return;
  if (draft.number("data.seq_len", draft.number("source.longest")) == draft.number("source.longest")) {
    draft.derive("data.seq_len", draft["source.longest"], {"data.seq_len", "source.longest"});
  } else {
    draft.differs("source.longest", "m3d's curriculum ends at data.seq_len");
  }
}

}  // namespace

void complete_data(Draft& draft) {
  complete_paths(draft);
  complete_split(draft);
  complete_split_unit(draft);
  complete_eval(draft);
  complete_curriculum(draft);
}

}  // namespace m3d::convert
