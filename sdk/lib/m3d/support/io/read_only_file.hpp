// A regular file that is read by position, and that others may change meanwhile.
#pragma once

#include <m3d/support/io/file.hpp>

namespace m3d::io {

/// What the system says of a file. Any write or replacement moves `changed_ns`, which no program can set.
struct FileStatus {
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t modified_ns = 0;
  int64_t changed_ns = 0;
};

/// Unlike a mapping, it gives an error and not a signal if the file shrinks. Any thread may use it.
class ReadOnlyFile {
 public:
  explicit ReadOnlyFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  const Descriptor& descriptor() const { return file_; }
  /// The size when it was opened.
  int64_t size() const { return size_; }
  FileStatus status() const;
  /// Fills `buffer` from `offset` on, and returns the part that the file has.
  std::string_view read(int64_t offset, std::span<char> buffer) const;

 private:
  std::filesystem::path path_;
  Descriptor file_;
  int64_t size_ = 0;
};

}  // namespace m3d::io
