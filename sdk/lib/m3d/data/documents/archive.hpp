// The members of a tar or zip archive, as streams. Nothing is written to disk.
#pragma once

#include <exception>
#include <m3d/data/documents/document.hpp>
#include <m3d/data/documents/stream.hpp>

struct archive;
struct archive_entry;

namespace m3d::documents {

/// True if a file that starts with `head` (512 bytes, if it has them) is a tar or zip archive.
bool is_archive(std::string_view head);

class Archive {
 public:
  explicit Archive(std::unique_ptr<Stream> source);
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;

  /// The next regular file that is not hidden, or null at the end. The one before becomes invalid.
  std::unique_ptr<Stream> next_member(Counts& counts);

 private:
  class Member;

  /// The next bytes of the source, which stay valid until the next call. Empty at the end.
  std::string_view take();
  void check_gap(archive_entry* entry) const;
  void check_end();
  Error unwritten(int64_t start) const;
  [[noreturn]] void fail(const std::string& name) const;

  std::unique_ptr<Stream> source_;
  bool is_zip_;
  uint64_t entries_ = 0;             ///< Met so far, of any kind.
  std::string tail_;                 ///< The last bytes taken from a zip file.
  std::exception_ptr source_error_;  ///< Carried around libarchive's C frames.
  std::unique_ptr<archive, int (*)(archive*)> handle_;
};

}  // namespace m3d::documents
