#include <m3d/command.hpp>

#include "common/weights/checkpoint.hpp"
#include "special_ids.hpp"
#include "weights_file.hpp"

namespace m3d::weights {
namespace {

/// Takes the weights that it places out of `unplaced`.
void place(const Link& link, const Tensors& weights, std::set<std::string>& unplaced, Layout& layout,
           const std::string& source) {
  const auto found = weights.find(link.ours);
  if (found != weights.end()) {
    if (found->second.shape != link.shape) {
      throw bad_input(source, ": ", link.ours, " is ", shape_text(found->second.shape),
                      ", but the config makes it ", shape_text(link.shape));
    }
    found->second.verify();
    unplaced.erase(link.ours);
  }
  layout[link.theirs].push_back({link, found != weights.end() ? &found->second : nullptr});
}

/// True if the export leaves the link's tensor out: a tied copy, or a part of a head that the run did not
/// have.
bool is_left_out(const Link& link, const Json& model, const Tensors& weights) {
  if (link.ours == "output_embedding") return model.at("tie_embeddings") == true;
  const std::string module =
      link.ours == "head.bias" ? "head.dense." : link.ours.substr(0, link.ours.rfind('.') + 1);
  const auto next = weights.lower_bound(module);
  return belongs_to_head(link.ours) && (next == weights.end() || !next->first.starts_with(module));
}

Layout lay_out(const HubModel& target, const Tensors& weights, std::set<std::string>& unplaced,
               const std::string& source) {
  Layout layout;
  for (Link link : links_of(target)) {
    if (is_left_out(link, target.model, weights)) continue;
    const bool may_be_zeros =
        link.ours.ends_with(".bias") || link.ours == "position.weight" || link.ours == "type_embedding";
    if (!may_be_zeros && !weights.contains(link.ours))
      throw bad_input(source, ": the checkpoint lacks ", link.ours);
    place(link, weights, unplaced, layout, source);
    // Untied, Transformers keeps this bias twice.
    if (link.ours == "head.bias" && target.model.at("tie_embeddings") == false) {
      link.theirs = "cls.predictions.decoder.bias";
      place(link, weights, unplaced, layout, source);
    }
  }
  return layout;
}

void refuse_unplaced(const std::set<std::string>& unplaced, const HubModel& target,
                     const std::string& source) {
  if (unplaced.empty()) return;
  throw bad_input(source, ": this model has no Hugging Face form: ", target.family->title,
                  " has no place for ", *unplaced.begin());
}

/// The class that has the heads which the run trained.
const char* bert_architecture(const Tensors& weights) {
  if (weights.contains("head.sentence.weight")) return "BertForPreTraining";
  if (weights.contains("head.dense.weight")) return "BertForMaskedLM";
  return weights.contains("head.score.weight") ? "BertForMultipleChoice" : "BertModel";
}

class Export {
 public:
  explicit Export(const Context& context) : context_(context) {}

  void run() const {
    const std::filesystem::path newest = locate();
    Checkpoint checkpoint(newest);
    checkpoint.require_plain_logits("export");
    Json model = checkpoint.model();
    const Json linear = make_linear_plain(model);
    Json config = write_config(model, newest.string());
    const HubModel target = read_config(config, checkpoint.file());
    Destination destination(context_["folder"].text());
    checkpoint.open_shards();
    const Tensors weights = checkpoint.weights();
    std::set<std::string> unplaced;
    for (const auto& entry : weights) unplaced.insert(entry.first);
    const Layout layout = lay_out(target, weights, unplaced, newest.string());
    const Merging merging(context_, linear, weights, unplaced, newest.string());
    if (!merging) refuse_unplaced(unplaced, target, newest.string());
    TokenizerFiles files;
    if (!checkpoint.tokenizer().is_null()) {
      files = tokenizer_files(context_, checkpoint, model.at("type") == "bert");
    }

    const Origin origin = checkpoint.origin();
    const Dtype& dtype = choose_dtype(origin, weights);
    config["dtype"] = config["torch_dtype"] = dtype.torch;
    if (model.at("type") == "bert") config["architectures"][0] = bert_architecture(weights);
    // Transformers has no such key, and takes every sentence head for one that predicts the next sentence.
    const bool predicts_order = weights.contains("head.sentence.weight") && origin.sentence_task == "order";
    if (predicts_order) config["sentence_task"] = "order";
    write_special_ids(context_, origin, model.at("type") == "gpt", config, files);
    files.contents["config.json"] = config.dump(2) + "\n";

    bool rounded = false;
    destination.add("model.safetensors", [&](const auto& append) {
      rounded = write_weights(context_, layout, merging, dtype, newest.string(), append);
    });
    refuse_unplaced(unplaced, target, newest.string());
    for (const auto& file : files.contents)
      destination.add(file.first, [&](const auto& append) { append(file.second); });
    destination.commit();
    if (model.value("hidden_dropout", Json(0)) != target.model.at("hidden_dropout")) {
      context_.note(concat(target.family->title,
                           " has no model.hidden_dropout; that matters only to further training"));
    }
    if (rounded && dtype.stored.ends_with("16") && !context_["dtype"]) {
      context_.note(concat("the weights are rounded to ", dtype.name,
                           ", the source's type, which loses small updates; --dtype fp32 keeps them"));
    }
    context_.note(concat("wrote ", newest.string(), " to ", context_["folder"].text(), " as ",
                         config["architectures"][0].get<std::string>(), " in ", dtype.name,
                         files.vocabulary.count == 0 ? ", without a tokenizer, since the run had none" : ""));
  }

 private:
  std::filesystem::path locate() const {
    const std::string run = context_["run"].text();
    std::filesystem::path newest = find_checkpoint(run);
    if (!newest.empty()) return newest;
    std::error_code ignored;
    if (std::filesystem::is_regular_file(run, ignored))
      throw bad_input(run, ": this is a file; give the run's folder, such as runs/train");
    throw bad_input(run,
                    std::filesystem::is_directory(run, ignored)
                        ? ": the folder holds no checkpoint; a run saves none while checkpoint.every is 0"
                        : ": no such folder");
  }

  const Dtype& choose_dtype(const Origin& origin, const Tensors& weights) const {
    if (const Option asked = context_["dtype"]) return *find_dtype(asked.text());
    if (origin.dtype != nullptr) return *origin.dtype;
    return *find_dtype(weights.begin()->second.dtype == "F64" ? "fp64" : "fp32");
  }

  Context context_;
};

}  // namespace
}  // namespace m3d::weights

M3D_COMMAND("export", m3d::weights::Export);
