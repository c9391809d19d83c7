// The components `huggingface`, `bpe` and `wordpiece`. The last two accept only their own model.
#include "loaders/load.hpp"
#include "pipeline.hpp"

namespace m3d::tokenizer {
namespace {

using RequiredModel = std::optional<Description::Model>;

Location locate(const Context& context, RequiredModel model) {
  const Option merges = model != Description::wordpiece ? context["merges"] : Option();
  const Option lowercase = model != Description::bpe ? context["lowercase"] : Option();
  const bool settings = context["settings"].boolean();
  return {find_files(context["path"].text(), merges ? merges.text() : "", !settings), settings,
          lowercase ? std::optional(lowercase.boolean()) : std::nullopt};
}

Description load(const Context& context, const Location& location, RequiredModel model) {
  const Files& files = location.files;
  Description description = parse(location);
  if (model && description.model != *model) {
    constexpr std::array<const char*, 4> types{"bpe", "wordpiece", "huggingface", "huggingface"};
    throw context["path"].error("holds a tokenizer of type \"", types[description.model],
                                "\"; leave the type out to have it recognised");
  }
  if (location.lowercase && files.format != Files::vocab_txt)
    throw context["lowercase"].error("applies only to a vocab.txt; ", description.source, " is not one");
  if (files.format == Files::vocabulary_and_merges &&
      description.merges.size() + description.added.size() + 256 < description.tokens.size() / 100 * 99) {
    context.note(concat("warning: ", files.merges.string(), " has only ", description.merges.size(),
                        " merges for ", description.tokens.size(), " tokens; it may have been cut short"));
  }
  return description;
}

class HuggingFace : public Pipeline {
 public:
  explicit HuggingFace(const Context& context, RequiredModel model = {})
      : HuggingFace(context, locate(context, model), model) {}

  TokenizerFiles export_files(uint64_t flags) const {
    return files_for_transformers(location_, vocabulary(), flags);
  }

 private:
  HuggingFace(const Context& context, const Location& location, RequiredModel model)
      : Pipeline(load(context, location, model)), location_(location) {}

  Location location_;
};

template <Description::Model model>
struct WithModel final : HuggingFace {
  explicit WithModel(const Context& context) : HuggingFace(context, model) {}
};

}  // namespace

M3D_TOKENIZER("huggingface", HuggingFace);
M3D_TOKENIZER("bpe", WithModel<Description::bpe>);
M3D_TOKENIZER("wordpiece", WithModel<Description::wordpiece>);

}  // namespace m3d::tokenizer
