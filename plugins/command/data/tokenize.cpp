// `m3d data tokenize`: turns documents into Megatron's .bin and .idx.
#include <m3d/command.hpp>
#include <m3d/data/corpus/sources.hpp>
#include <m3d/data/corpus/tokenize.hpp>
#include <m3d/data/corpus/tokenizer_choice.hpp>
#include <m3d/data/documents/reader.hpp>
#include <m3d/data/indexed/reader.hpp>

namespace m3d {
namespace {

struct Tokenize {
  explicit Tokenize(const Context& given) : context(given) {}

  void run() const {
    const corpus::Sources sources(context, context["input"], {corpus::SourceRules::any_download});
    sources.check();
    const Tokenizer tokenizer = tokenizer::choose(context, context["tokenizer"]);
    const corpus::Framing framing = framing_for(tokenizer);
    documents::ReadOptions read = documents::read_options(context);
    const corpus::Files files = sources.chosen(read);
    const std::string prefix = indexed::prefix_of(context["output"].text());
    refuse_to_replace_input(files, prefix);

    corpus::FileDocuments documents(context, files, read, sources.name());
    const corpus::Summary summary =
        corpus::tokenize(context, {documents, tokenizer, context["sentences"].boolean(), framing}, prefix);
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

  void refuse_to_replace_input(const corpus::Files& files, const std::string& prefix) const {
    for (const documents::InputFile& file : files) {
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
