#include "common/samples/corpus_dataset.hpp"

namespace {

/// Megatron's .bin and .idx, read in place.
class Indexed : public m3d::samples::CorpusDataset {
 public:
  explicit Indexed(const m3d::Context& context) : CorpusDataset(context, /*tokenizes=*/false) {}

 private:
  void check_files(const m3d::Option& path) const override {
    m3d::indexed::check_present(m3d::indexed::prefix_of(path.text()));
  }

  std::array<m3d::samples::Corpus, 3> load(const m3d::Tokenizer& /*tokenizer*/) const override {
    std::array<m3d::samples::Corpus, 3> corpora;
    for (m3d_split split = 0; split < corpora.size(); ++split) {
      if (const m3d::Option path = context()[m3d::samples::path_keys.at(split)])
        corpora.at(split) = {m3d::indexed::prefix_of(path.text()), path.written()};
    }
    return corpora;
  }
};

}  // namespace

M3D_DATASET("indexed", Indexed);
