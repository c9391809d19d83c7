// What the tokenizer reads: a stream of documents, from files or from a plugin's own code.
#pragma once

#include <m3d/context.hpp>
#include <m3d/data/documents/reader.hpp>

namespace m3d::corpus {

/// The documents of one split. They are read at most once, and not at all if the cache has their tokens.
class Documents {
 public:
  virtual ~Documents() = default;

  /// For messages.
  virtual std::string name() const = 0;
  /// The start of their folder's name in the cache.
  virtual std::string label() const { return name(); }
  /// Text that changes whenever the documents could. With the tokenizer and the framing, it is the cache's
  /// key.
  virtual std::string key() const = 0;
  /// Overwrites `document` with the next one. False at the end. Calls do not overlap, but come from any
  /// thread.
  virtual bool next(documents::Document& document) = 0;

  /// The fraction that has been read, if that is known.
  virtual std::optional<double> progress() const { return std::nullopt; }
  /// See documents::Reader::uses_threads.
  virtual bool uses_threads() const { return false; }
  /// A phrase for the user on what was left out, or "".
  virtual std::string skipped() const { return ""; }
  /// Completes "there is no text in".
  virtual std::string extent() const { return "its documents"; }
};

/// The documents of local files. Their key covers the files' paths, all their bytes and the reader's options.
class FileDocuments final : public Documents {
 public:
  FileDocuments(const Context& context, std::vector<documents::InputFile> files,
                documents::ReadOptions options, std::string name, std::string label = "");

  std::string name() const override { return name_; }
  std::string label() const override { return label_; }
  std::string key() const override;
  bool next(documents::Document& document) override { return reader_.next(document); }
  std::optional<double> progress() const override;
  bool uses_threads() const override { return reader_.uses_threads(); }
  std::string skipped() const override { return reader_.counts().skipped(); }
  std::string extent() const override;

 private:
  Context context_;
  std::vector<documents::InputFile> files_;
  documents::ReadOptions options_;
  std::string name_;
  std::string label_;
  documents::Reader reader_;
  int64_t bytes_ = 0;
};

}  // namespace m3d::corpus
