#include <m3d/data/catalog.hpp>
#include <m3d/data/corpus/token_cache.hpp>
#include <m3d/data/document_dataset.hpp>

namespace m3d::corpus {

std::string DocumentDataset::describe_plugin() const {
  const std::string type = context()["type"].text();
  std::string build;
  catalog::for_each_offer(context(), M3D_DATASET_KIND, [&](const m3d_offer& offer) {
    if (offer.name == type) build = catalog::build_of(offer);
  });
  return type + build;
}

std::array<samples::Corpus, 3> DocumentDataset::load(const Tokenizer& tokenizer) const {
  const Splits splits = open_documents();
  const bool sentences = settings().masked_pairs;
  const Framing framing = sentences ? Framing() : packed_framing(context(), tokenizer);
  std::array<samples::Corpus, 3> corpora;
  for (m3d_split split = 0; split < splits.size(); ++split) {
    if (splits.at(split))
      corpora.at(split) = cached_tokens(context(), {*splits.at(split), tokenizer, sentences, framing});
  }
  return corpora;
}

}  // namespace m3d::corpus
