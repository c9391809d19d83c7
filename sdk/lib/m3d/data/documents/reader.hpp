// Streams the documents of local files, whatever their format, compression and encoding.
//
//     Reader reader(list_inputs({"corpus/", "more/*.jsonl.gz"}), {}, context.threads());
//     for (Document document; reader.next(document);) use(document);
//     if (const std::string skipped = reader.counts().skipped(); !skipped.empty()) context.note(skipped);
#pragma once

#include <m3d/data/documents/document.hpp>
#include <m3d/data/documents/inputs.hpp>
#include <m3d/error.hpp>
#include <m3d/threads.hpp>
#include <memory>
#include <optional>
#include <vector>

namespace m3d::documents {

/// The order of documents is that of the files and of the records in each, whatever the threads.
/// Memory does not grow with the input. Damaged input throws a bad-input error with the file, the line
/// and the cause.
class Reader {
 public:
  /// With `threads`, `next` completes the rows that a format defers in a parallel_for.
  explicit Reader(std::vector<InputFile> files, ReadOptions options = {},
                  std::optional<Threads> threads = std::nullopt);
  ~Reader();

  /// Overwrites `document` with the next one. False at the end.
  bool next(Document& document);

  /// Final once `next` has returned false.
  const Counts& counts() const;
  /// The bytes taken from the files so far, to compare with the sum of their sizes.
  int64_t bytes_read() const;
  /// True while rows are deferred. `next` is then fastest outside a parallel_for, where it gets all threads.
  bool uses_threads() const;

 private:
  class Batches;
  std::unique_ptr<Batches> batches_;
};

}  // namespace m3d::documents
