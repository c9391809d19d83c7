#include "common/corpus/text_dataset.hpp"

#include "common/corpus/prepared.hpp"
#include "common/corpus/sources.hpp"

namespace m3d::corpus {

TextDataset::TextDataset(const Context& context, bool dump_names)
    : CorpusDataset(context, /*tokenizes=*/true), dump_names_(dump_names) {
  if (context["checksum"] && context["path"] && !Sources(context["path"], dump_names).is_one_download()) {
    throw context["checksum"].error("applies only when `path` is a single download");
  }
}

void TextDataset::check_files(const Option& path) const { Sources(path, dump_names_).check(); }

samples::Corpus TextDataset::load(const Option& path, const Tokenizer& tokenizer) const {
  const Sources sources(path, dump_names_);
  const Option checksum = context()["checksum"];
  const bool verify = checksum && std::string_view(path.raw().key) == "path";
  const bool sentences = settings().masked_pairs;
  const Recipe recipe{.name = sources.name(),
                      .files = sources.files(context(), verify ? checksum.text() : ""),
                      .tokenizer = tokenizer,
                      .read = documents::read_options(context()),
                      .sentences = sentences,
                      .append_eod = !sentences && tokenizer.vocabulary().end_of_document >= 0};
  return prepared(context(), recipe, sources.short_name());
}

}  // namespace m3d::corpus
