#include <m3d/command.hpp>
#include <m3d/data/corpus/sources.hpp>
#include <m3d/data/corpus/tokenize.hpp>
#include <m3d/data/corpus/tokenizer_choice.hpp>
#include <m3d/data/indexed/reader.hpp>

namespace m3d {
namespace {

struct Tokenize {
  explicit Tokenize(const Context& given) : context(given) {}

  void run() const {
    const corpus::Sources sources(context["input"], /*dump_names=*/true);
    sources.check();
    const Tokenizer tokenizer = tokenizer::choose(context, context["tokenizer"]);
    const corpus::Framing framing = framing_for(tokenizer);
    documents::ReadOptions read = documents::read_options(context);
    const corpus::Files files = sources.chosen(context, read);
    const corpus::Recipe recipe{.name = sources.name(),
                                .files = files,
                                .tokenizer = tokenizer,
                                .read = read,
                                .sentences = context["sentences"].boolean(),
                                .framing = framing};
    const std::string prefix = indexed::prefix_of(context["output"].text());
    refuse_to_replace_input(recipe, prefix);

    const corpus::Summary summary = corpus::tokenize(context, recipe, prefix);
    if (!summary.skipped.empty()) context.note(summary.skipped);
    context.note(summary.written);
  }

  corpus::Framing framing_for(const Tokenizer& tokenizer) const {
    if (!context["append_eod"].boolean()) return {};
    const Vocabulary vocabulary = tokenizer.vocabulary();
    if (vocabulary.end_of_document < 0) {
      throw context["append_eod"].error("needs an end-of-document token, and the tokenizer ",
                                        context["tokenizer"].written(), " has none");
    }
    corpus::Framing framing{.end = {vocabulary.end_of_document}};
    if (!context["sentences"].boolean() && !context["no_start_token"].boolean())
      framing.start.assign(vocabulary.start_ids().begin(), vocabulary.start_ids().end());
    return framing;
  }

  void refuse_to_replace_input(const corpus::Recipe& recipe, const std::string& prefix) const {
    for (const documents::InputFile& file : recipe.files) {
      for (const char* extension : {".bin", ".idx"}) {
        std::error_code absent;
        if (file.named && std::filesystem::equivalent(prefix + extension, file.path, absent)) {
          throw context["output"].error("would replace the input ", file.path.native());
        }
      }
    }
  }

  Context context;
};

}  // namespace
}  // namespace m3d

M3D_COMMAND("data tokenize", m3d::Tokenize);
