// A dataset over documents, which it tokenizes into the cache.
#pragma once

#include <m3d/data/samples/corpus_dataset.hpp>

namespace m3d::corpus {

class HeldOut;

class TextDataset : public samples::CorpusDataset {
 public:
  /// With `dump_names`, a path may be the name of a Wikipedia dump.
  explicit TextDataset(const Context& context, bool dump_names = false);

 private:
  void check_files(const Option& path) const override;
  std::array<samples::Corpus, 3> load(const Tokenizer& tokenizer) const override;

  bool dump_names_;
  mutable std::shared_ptr<HeldOut> held_out_;  ///< It is kept for the other sources of the blend.
};

}  // namespace m3d::corpus
