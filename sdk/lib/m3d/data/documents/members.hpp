// Picks the members of an archive that are data. An archive is read once, in order, so its first member that
// is not metadata shows whether it holds a dataset or loose documents.
#pragma once

#include <deque>
#include <m3d/data/documents/archive.hpp>
#include <optional>

namespace m3d::documents {

class Members {
 public:
  Members(std::unique_ptr<Stream> source, const ReadOptions& options)
      : name_bytes_(source->name().size()), archive_(std::move(source)), options_(options) {}

  /// As Archive::next_member, but without a dataset's metadata, nor its files of unwanted splits.
  std::unique_ptr<Stream> next(Counts& counts);

 private:
  /// Queues a member, or counts it.
  void admit(std::unique_ptr<Stream> member, Counts& counts);

  size_t name_bytes_;
  Archive archive_;
  const ReadOptions& options_;
  std::optional<bool> is_dataset_;
  bool ended_ = false;
  std::deque<std::unique_ptr<Stream>> waiting_;  ///< All but the last are copies in memory.
  size_t copied_bytes_ = 0;
};

}  // namespace m3d::documents
