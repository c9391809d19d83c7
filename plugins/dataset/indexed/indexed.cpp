// The dataset "indexed": token ids in Megatron's .bin and .idx files.
#include <sys/stat.h>

#include <m3d/data/indexed/checksums.hpp>
#include <m3d/data/samples/corpus_dataset.hpp>
#include <set>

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

/// Pairs, known by the device and the inode of their .bin.
class HeldOutPairs {
 public:
  /// Those that a blend's sources, at any depth, have as their `valid` or `test`.
  explicit HeldOutPairs(const Option& sources) { add(sources); }

  bool has(const std::string& prefix) const {
    const std::optional<Identity> identity = identity_of(prefix);
    return identity && identities_.contains(*identity);
  }

 private:
  using Identity = std::pair<dev_t, ino_t>;

  static std::optional<Identity> identity_of(const std::string& prefix) {
    struct stat found {};
    if (stat((prefix + ".bin").c_str(), &found) != 0) return std::nullopt;
    return Identity(found.st_dev, found.st_ino);
  }

  void add(const Option& sources) {
    for (const Option& source : sources.list()) {
      add(source["sources"]);
      for (const char* key : {"valid", "test"}) {
        if (source["type"].text() != "indexed" || !source[key]) continue;
        if (const auto identity = identity_of(indexed::prefix_of(source[key].text())))
          identities_.insert(*identity);
      }
    }
  }

  std::set<Identity> identities_;
};

/// Megatron's .bin and .idx, read in place.
class Indexed : public samples::CorpusDataset {
 public:
  explicit Indexed(const Context& context) : CorpusDataset(context, /*tokenizes=*/false) {}

 private:
  bool reads_paths() const override { return true; }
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
    held_out_ =
        samples::blend_state<HeldOutPairs>(context(), [](const Option& all) { return HeldOutPairs(all); });
    if (training.tokens && (std::ranges::any_of(std::span(corpora).subspan(1), is_copy) ||
                            (held_out_ && held_out_->has(training.tokens->prefix())))) {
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
                           {indexed::cached_result({prefix + ".bin"}, "blocks", sum), refuse});
    if (!settings().masked_pairs && !settings().packed.reset_attention && lacks_separators(*corpus.tokens)) {
      notes().note(
          "unmarked documents",
          concat("warning: ", corpus.name, ": no token marks the end of a document, so each runs on ",
                 "into the next; tokenize with --append-eod, or set data.reset_attention = true"));
    }
    return corpus;
  }

  mutable std::shared_ptr<HeldOutPairs> held_out_;  ///< It is kept for the other sources of the blend.
};

}  // namespace
}  // namespace m3d

M3D_DATASET("indexed", m3d::Indexed);
