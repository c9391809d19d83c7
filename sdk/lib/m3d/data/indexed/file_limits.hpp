// Files that stay within the process's limits on open files and on mappings, which a large blend would
// exceed.
#pragma once

#include <m3d/support/io/file.hpp>
#include <optional>

namespace m3d::indexed {

/// An io::ReadOnlyFile that stays open only within the first half of the limit of open files. Past that, each
/// use opens it again. Any thread may use it.
class ReopenableFile {
 public:
  explicit ReopenableFile(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  /// The size when it was first opened.
  int64_t size() const { return size_; }

  /// Calls `action` with the open file, and returns its result.
  template <class Action>
  auto use(const Action& action) const {
    return open_ ? action(*open_) : action(io::ReadOnlyFile(path_));
  }
  io::FileStatus status() const {
    return use([](const io::ReadOnlyFile& file) { return file.status(); });
  }

 private:
  std::filesystem::path path_;
  std::optional<io::ReadOnlyFile> open_;
  int64_t size_ = 0;
};

/// A file's bytes: mapped, or copied into memory once most of `vm.max_map_count` is used up.
class MappedOrCopiedFile {
 public:
  explicit MappedOrCopiedFile(const ReopenableFile& file);
  MappedOrCopiedFile(const MappedOrCopiedFile&) = delete;
  MappedOrCopiedFile& operator=(const MappedOrCopiedFile&) = delete;
  ~MappedOrCopiedFile();

  std::string_view bytes() const { return mapped_ ? mapped_->bytes() : copy_; }
  /// As io::MappedFile::release.
  void release(std::string_view part) const {
    if (mapped_) mapped_->release(part);
  }

 private:
  std::optional<io::MappedFile> mapped_;
  std::string copy_;
};

/// Raises the process's soft limit, as far as the hard one allows, so that `files` ReopenableFiles stay open.
void allow_open_files(uint64_t files);

}  // namespace m3d::indexed
