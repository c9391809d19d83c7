// `m3d export`: writes a checkpoint as a Hugging Face model folder.
#include "export.hpp"

#include <m3d/command.hpp>

namespace m3d::huggingface {
namespace {

/// Takes the weights that it places out of `unplaced`.
void place(const Mapping& mapping, const Tensors& weights, std::set<std::string>& unplaced, Layout& layout,
           const std::string& source) {
  const auto found = weights.find(mapping.m3d_name);
  if (found != weights.end()) {
    if (found->second.shape != mapping.shape) {
      throw bad_input(source, ": ", mapping.m3d_name, " is ", shape_text(found->second.shape),
                      ", but the config makes it ", shape_text(mapping.shape));
    }
    found->second.require_floats();
    unplaced.erase(mapping.m3d_name);
  }
  layout[mapping.hf_name].push_back({mapping, found != weights.end() ? &found->second : nullptr});
}

/// True if the export leaves the mapping's tensor out: a tied copy, or a part of a head that the run did not
/// have.
bool is_left_out(const Mapping& mapping, const Json& model, const Tensors& weights) {
  if (mapping.m3d_name == "output_embedding") return model.at("tie_embeddings") == true;
  const std::string module = mapping.m3d_name == "head.bias"
                                 ? "head.dense."
                                 : mapping.m3d_name.substr(0, mapping.m3d_name.rfind('.') + 1);
  const auto next = weights.lower_bound(module);
  return belongs_to_head(mapping.m3d_name) && (next == weights.end() || !next->first.starts_with(module));
}

Layout lay_out(const HubModel& target, const Tensors& weights, std::set<std::string>& unplaced,
               const std::string& source) {
  Layout layout;
  for (Mapping mapping : mappings_of(target)) {
    if (is_left_out(mapping, target.model, weights)) continue;
    const bool may_be_zeros = mapping.m3d_name.ends_with(".bias") || mapping.m3d_name == "position.weight" ||
                              mapping.m3d_name == "type_embedding";
    if (!may_be_zeros && !weights.contains(mapping.m3d_name))
      throw bad_input(source, ": the checkpoint lacks ", mapping.m3d_name);
    place(mapping, weights, unplaced, layout, source);
    // Untied, Transformers keeps this bias twice.
    if (mapping.m3d_name == "head.bias" && target.model.at("tie_embeddings") == false) {
      mapping.hf_name = "cls.predictions.decoder.bias";
      place(mapping, weights, unplaced, layout, source);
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
    const std::string newest = locate();
    Checkpoint checkpoint(newest);
    checkpoint.require_plain_logits("export");
    Json model = checkpoint.model();
    const Json linear = make_linear_plain(model);
    Json config = write_config(model, newest);
    const HubModel target = read_config(config, checkpoint.file());
    Destination destination(context_["folder"].text());
    checkpoint.open_shards();
    const Tensors weights = checkpoint.weights();
    std::set<std::string> unplaced;
    for (const auto& entry : weights) unplaced.insert(entry.first);
    const Layout layout = lay_out(target, weights, unplaced, newest);
    const Merging merging(context_, linear, weights, unplaced, newest);
    if (!merging) refuse_unplaced(unplaced, target, newest);
    ExportedTokenizer tokenizer = export_tokenizer(context_, checkpoint, model.at("type") == "bert");

    const SourceMetadata metadata = run_metadata(checkpoint);
    const Dtype& dtype = choose_dtype(metadata, weights);
    config["dtype"] = config["torch_dtype"] = dtype.torch;
    if (model.at("type") == "bert") config["architectures"][0] = bert_architecture(weights);
    // Transformers has no such key, and takes every sentence head for one that predicts the next sentence.
    const bool predicts_order = weights.contains("head.sentence.weight") && metadata.sentence_task == "order";
    if (predicts_order) config["sentence_task"] = "order";
    write_special_ids(context_, metadata, model.at("type") == "gpt", config, tokenizer);
    tokenizer.files.contents["config.json"] = config.dump(2) + "\n";

    bool rounded = false;
    destination.add("model.safetensors", [&](const auto& append) {
      rounded = write_weights(context_, layout, merging, dtype, newest, append);
    });
    refuse_unplaced(unplaced, target, newest);
    for (const auto& file : tokenizer.files.contents)
      destination.add(file.first, [&](const auto& append) { append(file.second); });
    destination.commit();
    if (model.value("hidden_dropout", Json(0)) != target.model.at("hidden_dropout")) {
      context_.note(concat(target.family->title,
                           " has no model.hidden_dropout; that matters only to further training"));
    }
    if (rounded && dtype.bytes() == 2 && !context_["dtype"]) {
      context_.note(concat("the weights are rounded to ", dtype.name,
                           ", the source's type, which loses small updates; --dtype fp32 keeps them"));
    }
    context_.note(
        concat("wrote ", newest, " to ", context_["folder"].text(), " as ",
               config["architectures"][0].get<std::string>(), " in ", dtype.name,
               tokenizer.vocabulary.count == 0 ? ", without a tokenizer, since the run had none" : ""));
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

  const Dtype& choose_dtype(const SourceMetadata& metadata, const Tensors& weights) const {
    if (const Option asked = context_["dtype"]) return *find_dtype(asked.text());
    if (metadata.dtype != nullptr) return *metadata.dtype;
    return *find_dtype(weights.begin()->second.dtype == "F64" ? "fp64" : "fp32");
  }

  Context context_;
};

}  // namespace
}  // namespace m3d::huggingface

M3D_COMMAND("export", m3d::huggingface::Export);
