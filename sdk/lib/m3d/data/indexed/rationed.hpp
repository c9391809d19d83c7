// Files that take a descriptor or a mapping only while the process has plenty: a blend may have more files
// than the system allows of either.
#pragma once

#include <m3d/support/io/read_only_file.hpp>
#include <optional>

namespace m3d::indexed {

/// An io::ReadOnlyFile that stays open only within the first half of the limit of open files. Past that, each
/// use opens it again. Any thread may use it.
class RationedFile {
 public:
  explicit RationedFile(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  /// The size when it was first opened.
  int64_t size() const { return size_; }

  /// Returns what `action` does with the open file.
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
class RationedMapping {
 public:
  explicit RationedMapping(const RationedFile& file);
  RationedMapping(const RationedMapping&) = delete;
  RationedMapping& operator=(const RationedMapping&) = delete;
  ~RationedMapping();

  std::string_view bytes() const { return mapped_ ? mapped_->bytes() : copy_; }
  /// As io::MappedFile::release.
  void release(std::string_view part) const {
    if (mapped_) mapped_->release(part);
  }

 private:
  std::optional<io::MappedFile> mapped_;
  std::string copy_;
};

/// Raises the process's soft limit, as far as the hard one allows, so that `files` RationedFiles stay open.
void allow_open_files(uint64_t files);

}  // namespace m3d::indexed
