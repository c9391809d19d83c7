#include <m3d/importer.hpp>
#include <m3d/random.hpp>
#include <utility>

#include "defaults.hpp"
#include "new_rows.hpp"

namespace m3d::weights {
namespace {

/// "a, b, c and 4 more".
std::string some_of(const std::vector<std::string>& names) {
  std::string text;
  for (std::size_t i = 0; i < names.size() && i < 3; ++i) text += concat(i == 0 ? "" : ", ", names[i]);
  return names.size() > 3 ? concat(text, " and ", names.size() - 3, " more") : text;
}

/// The heads of Transformers' other tasks.
bool is_foreign_head(std::string_view name) {
  constexpr std::array<std::string_view, 4> heads{"classifier.", "score.", "qa_outputs.",
                                                  "multiple_choice_head."};
  return std::ranges::any_of(heads, [&](std::string_view head) { return name.starts_with(head); });
}

bool has_row_for_each_token(std::string_view path) {
  return path == "token_embedding" || path == "output_embedding" || path == "head.bias";
}

class Auto {
 public:
  explicit Auto(const Context& context) : context_(context), source_(context) {
    if (context["download"]) source_.download();
  }

  const std::string& defaults() { return defaults_ = source_defaults(context_, source_); }

  void check() const {
    check_sizes();
    check_tokenizer();
    if (!source_.dropout_conflict().empty() && !context_.setting("model.hidden_dropout").given()) {
      throw bad_input(source_.dropout_conflict(),
                      ", and m3d has one rate for both; choose it with model.hidden_dropout");
    }
  }

  void select(const m3d_parameter& parameter) {
    if (!std::exchange(opened_, true)) open();
    lora_.reset();
    new_rows_.reset();
    const std::string path = parameter.name;
    const Shape shape(parameter.shape, parameter.shape + parameter.rank);
    if (parameter.role == M3D_ROLE_STATE) return select_state(path, shape);
    const auto link = source_.links.find(path);
    const auto tensor = source_.tensors.find(link != source_.links.end() ? link->second.theirs : "");
    if (link == source_.links.end()) {
      // A new adapter, a zero bias and a head scale of 1 leave the function as it was.
      if (belongs_to_head(path) || (parameter.flags & M3D_PARAMETER_ADAPTER) != 0 ||
          parameter.role == M3D_ROLE_BIAS || path.ends_with(".head_scale"))
        throw absent(path);
      throw context_["from"].error("(\"", source_.name(), "\") has no weights for ", path,
                                   "; leave out the [model] key that adds them");
    }
    if (tensor == source_.tensors.end()) {
      if (belongs_to_head(path) || lacks_whole_head(path)) throw absent(path);
      throw context_["from"].error("(\"", source_.name(), "\") lacks the tensor ", link->second.theirs,
                                   ", which its config.json calls for");
    }
    // Transformers' other tasks call their heads "classifier" too, and have a row for each label.
    if (path.starts_with("head.score.") && tensor->second.shape != link->second.their_shape())
      throw absent(path);
    link_ = &link->second;
    tensor_ = &tensor->second;
    check_shapes(path, shape);
    if (used_.insert(tensor->first).second) tensor_->verify();
    if (const auto factors = source_.factors.find(tensor->first); factors != source_.factors.end())
      lora_.emplace(factors->second);
    if (shape != link_->shape) grow(parameter);
  }

  void read(int64_t first, std::span<double> values) const {
    if (link_ == nullptr) return tensor_->read(first, values);
    const int64_t stored = std::clamp<int64_t>(elements(link_->shape) - first, 0, std::ssize(values));
    if (stored > 0) read_linked(*link_, *tensor_, first, values.first(stored));
    if (lora_) lora_->add(*link_, first, values.first(stored));
    if (new_rows_) new_rows_->read(first + stored, values.subspan(stored));
  }

  void finish() const {
    std::set<std::string> of_heads;
    std::set<std::string> biases;
    for (const auto& [path, link] : source_.links) {
      if (belongs_to_head(path)) of_heads.insert(link.theirs);
      if (path.ends_with(".bias")) biases.insert(link.theirs);
    }
    std::vector<std::string> heads;
    std::vector<std::string> lost;
    for (const auto& [name, tensor] : source_.tensors) {
      if (used_.contains(name) || (biases.contains(name) && tensor.is_zero())) continue;
      (of_heads.contains(name) || is_foreign_head(name) ? heads : lost).push_back(name);
    }
    if (!lost.empty()) {
      throw context_["from"].error("(\"", source_.name(),
                                   "\") has weights that this model has no place for: ", some_of(lost),
                                   "; check keys such as model.bias, model.linear and model.tie_embeddings");
    }
    if (!heads.empty())
      context_.note(concat("this task does not use ", some_of(heads), " of ", source_.name()));
  }

 private:
  void open() {
    source_.download();
    const Json tied = source_.model().value("tie_embeddings", Json());
    source_.open();
    if (const AdapterConfig* adapter = source_.adapter())
      context_.note(concat("the LoRA adapter of ", adapter->file(), " is merged into the weights"));
    if (tied != source_.model().value("tie_embeddings", Json()))
      context_.note(
          concat("the input and output embeddings of ", source_.name(), " differ, so they are not tied"));
  }

  void grow(const m3d_parameter& parameter) {
    const int64_t rows = link_->shape[0];
    const int64_t columns = link_->columns();
    const auto read_row = [&](int64_t row, std::span<double> values) { read(row * columns, values); };
    const uint64_t key = random_bits(context_.key(), link_->ours == "token_embedding" ? 0 : 1, columns);
    new_rows_ = NewRows(rows, columns, read_row, key);
    const bool frozen = (parameter.flags & M3D_PARAMETER_FROZEN) != 0;
    context_.note(concat(parameter.name, " grows from ", rows, " to ", parameter.shape[0],
                         " rows for the tokenizer's added tokens, which start at the mean of the others",
                         frozen ? " and are frozen; train all weights to learn them" : ""));
  }

  void select_state(const std::string& path, const Shape& shape) {
    const auto state = source_.states.find(path);
    if (state == source_.states.end()) throw absent(path);
    if (state->second.shape != shape) {
      context_.note(concat("the state ", path, " starts as zeros: it is ", shape_text(shape), ", but ",
                           source_.name(), " has it as ", shape_text(state->second.shape)));
      throw absent(path);
    }
    link_ = nullptr;
    tensor_ = &state->second;
    tensor_->verify();
  }

  /// Some of these change no tensor's shape, and would silently change what the weights mean.
  void check_sizes() const {
    std::string problems;
    for (const std::string key : {"type", "layers", "hidden", "heads", "kv_heads", "head_size", "ffn_hidden",
                                  "vocab", "max_positions", "token_types"}) {
      const std::string path = "model." + key;
      const Option option = context_.setting(path.c_str());
      const Json theirs = source_.model().value(key, Json());
      if (!option || theirs.is_null() || (key == "max_positions" && !has_position_table())) continue;
      const Json ours = option.raw().form == M3D_INTEGER ? Json(option.integer()) : Json(option.text());
      // Added tokens grow the embeddings, and an adapter's weights may hold resized ones.
      const bool resized = key == "vocab" && (source_.adapter() != nullptr ||
                                              theirs < context_.setting("tokenizer.vocab").integer_or(0));
      if (ours == theirs || resized) continue;
      problems += concat(problems.empty() ? "" : "\n",
                         option
                             .error("is ", ours.dump(), ", but \"", source_.name(), "\" has ", theirs.dump(),
                                    "; leave it out to take that")
                             .what());
    }
    if (!problems.empty()) throw bad_input(problems);
  }

  /// With other token ids the run would start without complaint, from embeddings that mean nothing.
  void check_tokenizer() const {
    const Option fingerprint = context_.setting("tokenizer.fingerprint");
    if (!fingerprint) return;  // The data is ids already.
    const int64_t vocab = context_.setting("model.vocab").integer();
    if (!context_.setting("tokenizer").given() && source_.tokenizer().is_null() &&
        context_.setting("tokenizer.vocab").integer() != vocab) {
      throw context_["from"].error("(\"", source_.name(), "\") has no tokenizer for its ", vocab,
                                   " tokens; name the one that it was trained with in tokenizer.path");
    }
    if (source_.fingerprint().empty() || source_.fingerprint() == fingerprint.text()) return;
    const Option path = context_.setting("tokenizer.path");
    if (path && source_.tokenizer().value("path", Json()) == path.written()) {
      throw context_["from"].error("(\"", source_.name(), "\") was trained with the tokenizer ",
                                   path.written(), ", which has changed since; put the old one back");
    }
    context_.note(concat("this is not the tokenizer that ", source_.name(),
                         " was trained with, so its ids may mean something else"));
  }

  bool has_position_table() const {
    const Json::json_pointer type("/position/type");
    return source_.model().contains(type) && source_.model().at(type) == "learned";
  }

  /// An untied model that was saved without its head has no output layer either.
  bool lacks_whole_head(const std::string& path) const {
    return path == "output_embedding" && source_.links.contains("head.bias") &&
           !source_.tensors.contains(source_.links.at("head.dense.weight").theirs);
  }

  void check_shapes(const std::string& path, const Shape& wanted) const {
    Shape grown = link_->shape;
    if (has_row_for_each_token(path) && !grown.empty() && !wanted.empty())
      grown[0] = std::max(grown[0], wanted[0]);
    if (wanted != grown) {
      throw context_["from"].error("(\"", source_.name(), "\") has ", path, " as ", shape_text(link_->shape),
                                   ", but [model] makes it ", shape_text(wanted));
    }
    if (tensor_->shape != link_->their_shape()) {
      throw bad_input(tensor_->file, ": ", tensor_->name, " is ", shape_text(tensor_->shape),
                      ", but config.json makes it ", shape_text(link_->their_shape()));
    }
  }

  Error absent(const std::string& path) const { return declined(source_.name(), " has no ", path); }

  Context context_;
  Source source_;
  std::string defaults_;
  bool opened_ = false;
  const Link* link_ = nullptr;
  const StoredTensor* tensor_ = nullptr;
  std::optional<LoraProduct> lora_;
  std::optional<NewRows> new_rows_;
  std::set<std::string> used_;
};

}  // namespace

M3D_IMPORTER("auto", Auto);

}  // namespace m3d::weights
