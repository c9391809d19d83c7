// The base of all datasets over a corpus of tokens: it makes the splits, shuffles, and tracks the data
// position.
#pragma once

#include <m3d/data/samples/blend_state.hpp>
#include <m3d/data/samples/settings.hpp>
#include <m3d/data/samples/split_names.hpp>
#include <m3d/dataset.hpp>
#include <memory>

namespace m3d::samples {

/// The tokens of one split's files.
struct Corpus {
  Corpus() = default;
  Corpus(const std::string& prefix, std::string shown, indexed::Verification verification)
      : tokens(std::make_unique<const indexed::Reader>(prefix, std::move(verification))),
        digest(tokens->digest()),
        name(std::move(shown)) {}

  std::unique_ptr<const indexed::Reader> tokens;
  uint64_t digest = 0;
  std::string name;  ///< For messages.
};

/// A dataset for M3D_DATASET, once a subclass says where its tokens come from.
class CorpusDataset {
 public:
  CorpusDataset(const Context& context, bool tokenizes);
  virtual ~CorpusDataset() = default;

  const m3d_sample_layout& layout() const { return layout_.raw(); }
  void check() const;
  uint64_t prepare(const m3d_data_request& request);
  int64_t open(m3d_split split);
  void read(m3d_split split, int64_t index, void* const* fields) const;
  void tell(int64_t index, Cursor cursor) const;
  int64_t seek(Cursor cursor) const;

 protected:
  const Context& context() const { return context_; }
  const SourceNotes& notes() const { return notes_; }
  const Settings& settings() const { return settings_; }

 private:
  /// True if the options `path`, `valid` and `test` name its files, so that one of them must be set.
  virtual bool reads_paths() const { return false; }
  /// Quickly throws bad input if the files of one of those options are plainly unusable.
  virtual void check_files(const Option& /*path*/) const {}
  /// By m3d_split. A held-out split with no tokens gets a share of the training split's.
  virtual std::array<Corpus, 3> load(const Tokenizer& tokenizer) const = 0;

  Option path() const;
  /// Scoring then needs no `path`.
  bool has_held_out_files() const { return context_["valid"] || context_["test"]; }
  void check_tokenizer() const;
  std::array<double, 3> weights() const;
  bool lacks_start_tokens() const;
  void report() const;
  const Corpus& corpus_of(m3d_split split) const {
    return corpora_.at(corpora_.at(split).tokens ? split : 0);
  }
  Error why_absent(m3d_split split) const;
  Error why_empty(m3d_split split) const;
  /// The cursor's key for one fact about the training share.
  uint64_t key_of(const char* fact) const;

  Context context_;
  SourceNotes notes_;
  Settings settings_;
  SampleLayout layout_;
  Tokenizer tokenizer_{m3d_instance{}};
  int64_t vocab_ = 0;
  uint64_t seed_ = 0;
  bool lacks_start_ = false;
  // Each is indexed by m3d_split.
  std::array<Corpus, 3> corpora_;
  std::array<Share, 3> shares_;
  std::array<std::unique_ptr<const Sampler>, 3> samplers_;
};

}  // namespace m3d::samples
