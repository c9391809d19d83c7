// Start here to write a dataset of text. The plugin supplies documents, and m3d tokenizes them in parallel,
// caches the tokens, holds out validation and test splits, shuffles, resumes, and makes the samples that the
// task needs: packed, or BERT's masked pairs.
//
//     struct Mine {
//       explicit Mine(const m3d::Context& context);  // Reads options. It must be quick.
//       std::string key() const;                     // Of all options and inputs that decide the documents.
//       bool next(std::string& text);                // Fills the empty `text` with UTF-8. False at the end.
//     };
//     M3D_DATASET("mine", m3d::corpus::DatasetOf<Mine>);
//
// `next` is called from one thread at a time, and only if the cache has no tokens for this key and this build
// of the plugin.
//
// The manifest needs no option but the plugin's own. To let users change one of the `text` dataset's, such as
// `split` or `reset_attention`, copy its line from that manifest; the others keep their defaults. The example
// `sums` is a complete plugin.
#pragma once

#include <m3d/data/corpus/documents.hpp>
#include <m3d/data/samples/corpus_dataset.hpp>
#include <m3d/support/text/utf8.hpp>

namespace m3d::corpus {

/// The base of all datasets of documents. Derive from it to give the held-out splits documents of their own.
class DocumentDataset : public samples::CorpusDataset {
 public:
  /// By m3d_split. A held-out split that is null gets a share of the training split.
  using Splits = std::array<std::unique_ptr<Documents>, 3>;

  explicit DocumentDataset(const Context& context) : CorpusDataset(context, /*tokenizes=*/true) {}

 protected:
  /// For a key: the dataset's type, and the build of its plugin.
  std::string describe_plugin() const;

 private:
  virtual Splits open_documents() const = 0;
  std::array<samples::Corpus, 3> load(const Tokenizer& tokenizer) const final;
};

/// The dataset of the documents that a `Source` gives, as at the top of this file.
template <class Source>
class DatasetOf final : public DocumentDataset {
 public:
  /// It builds a Source at once, so that a bad option is reported before any work starts.
  explicit DatasetOf(const Context& context) : DocumentDataset(context) {
    [[maybe_unused]] const Source checked(context);
  }

 private:
  class SourceDocuments final : public Documents {
   public:
    SourceDocuments(const Context& context, std::string plugin)
        : source_(context), name_(context["type"].text()), plugin_(std::move(plugin)) {}

    std::string name() const override { return name_; }
    std::string key() const override { return concat("dataset: ", plugin_, "\nkey: ", source_.key()); }
    bool next(documents::Document& document) override {
      document = {};
      if (!source_.next(document.text)) return false;
      ++count_;
      if (!text::is_utf8(document.text))
        text::require_utf8(document.text, concat(name_, ", document ", count_));
      return true;
    }

   private:
    Source source_;
    std::string name_;
    std::string plugin_;
    int64_t count_ = 0;
  };

  Splits open_documents() const override {
    return {std::make_unique<SourceDocuments>(context(), describe_plugin())};
  }
};

}  // namespace m3d::corpus
