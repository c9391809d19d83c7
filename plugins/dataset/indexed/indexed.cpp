#include "common/indexed/checksums.hpp"
#include "common/samples/corpus_dataset.hpp"

namespace m3d {
namespace {

/// True unless each of the first documents ends with one and the same id, or each starts with one.
bool lacks_separators(const indexed::Reader& corpus) {
  constexpr int64_t most_documents = 64;
  const indexed::Index& index = corpus.index();
  std::vector<int32_t> firsts;
  std::vector<int32_t> lasts;
  for (int64_t document = 0; document < std::min(index.documents(), most_documents); ++document) {
    const int64_t begin = index.document_start(document);
    const int64_t end = index.document_start(document + 1);
    if (begin == end) continue;
    corpus.read(begin, {&firsts.emplace_back(), 1});
    corpus.read(end - 1, {&lasts.emplace_back(), 1});
  }
  const auto varies = [](const std::vector<int32_t>& ids) {
    return std::ranges::adjacent_find(ids, std::not_equal_to()) != ids.end();
  };
  return varies(firsts) && varies(lasts);
}

/// Whether one of a blend's sources, at any depth, has this pair as its `valid` or `test`.
bool blend_holds_out(const Option& sources, const std::string& prefix) {
  return std::ranges::any_of(sources.list(), [&](const Option& source) {
    const auto names_it = [&](const char* key) {
      std::error_code absent;
      return source["type"].text() == "indexed" && source[key] &&
             std::filesystem::equivalent(indexed::prefix_of(source[key].text()) + ".bin", prefix + ".bin",
                                         absent);
    };
    return names_it("valid") || names_it("test") || blend_holds_out(source["sources"], prefix);
  });
}

/// Megatron's .bin and .idx, read in place.
class Indexed : public samples::CorpusDataset {
 public:
  explicit Indexed(const Context& context) : CorpusDataset(context, /*tokenizes=*/false) {}

 private:
  void check_files(const Option& path) const override {
    indexed::check_present(indexed::prefix_of(path.text()));
  }

  std::array<samples::Corpus, 3> load(const Tokenizer& /*tokenizer*/) const override {
    std::array<samples::Corpus, 3> corpora;
    for (m3d_split split = 0; split < corpora.size(); ++split) {
      if (const Option path = context()[samples::path_keys.at(split)]) corpora.at(split) = open_pair(path);
    }
    samples::Corpus& training = corpora[M3D_SPLIT_TRAIN];
    const auto is_copy = [&](const samples::Corpus& held_out) {
      return held_out.tokens && held_out.tokens->content_hash() == training.tokens->content_hash();
    };
    if (training.tokens && (std::ranges::any_of(std::span(corpora).subspan(1), is_copy) ||
                            blend_holds_out(context()["sources"], training.tokens->prefix()))) {
      context().note(concat("left out ", training.name, ": held out, so not trained on"));
      training = {};
    }
    return corpora;
  }

  samples::Corpus open_pair(const Option& path) const {
    const std::string prefix = indexed::prefix_of(path.text());
    indexed::check_present(prefix);
    const auto sum = [&] { return indexed::block_checksums(context(), io::ReadOnlyFile(prefix + ".bin")); };
    const auto refuse = [](const std::string& difference) {
      return bad_input(difference, " since the run started; put it back, and run again to resume");
    };
    samples::Corpus corpus(prefix, path.written(),
                           {indexed::remembered({prefix + ".bin"}, "blocks", sum), refuse});
    if (!settings().masked_pairs && !settings().packed.reset_attention && lacks_separators(*corpus.tokens)) {
      context().note(concat("warning: ", corpus.name,
                            ": no token marks the end of a document, so each runs on ",
                            "into the next; tokenize with --append-eod, or set data.reset_attention = true"));
    }
    return corpus;
  }
};

}  // namespace
}  // namespace m3d

M3D_DATASET("indexed", m3d::Indexed);
