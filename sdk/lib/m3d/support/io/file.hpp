// Files that are read by position, mapped, or written whole or not at all.
#pragma once

#include <cstdint>
#include <filesystem>
#include <m3d/error.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace m3d::io {

/// "<path>: cannot <action>: <the system's reason>". A wrong path or a lack of permission is bad
/// input; anything else, such as a full disk, is a failure.
Error file_error(const std::filesystem::path& path, std::string_view action, int error_number);

/// Creates a folder and those above it, unless they exist.
void make_folders(const std::filesystem::path& folder);

/// True if the folder has any of these. A broken link counts, so that reading it tells what is wrong.
bool has_file(const std::filesystem::path& folder, std::initializer_list<const char*> names);

/// Throws if a file that starts with `head` is what Git LFS checks out in place of a large file.
void refuse_lfs_pointer(std::string_view head, std::string_view file);

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }
  /// Gives it to the caller.
  int release() { return std::exchange(number_, -1); }
  /// Fills `buffer`, or as much as the file has from `offset` on. Returns the count, or -1 and sets errno.
  int64_t read_at(uint64_t offset, std::span<char> buffer) const;
  /// @{ These return false and set errno if they fail.
  bool write_at(uint64_t offset, std::string_view bytes) const;
  bool sync() const;
  /// @}

 private:
  int number_;
};

/// What the system says of a file. Any write or replacement moves `changed_ns`, which no program can set.
struct FileStatus {
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t modified_ns = 0;
  int64_t changed_ns = 0;
};

/// A regular file that is read by position. Unlike a mapping, it gives an error and not a signal if the file
/// shrinks. Any thread may use it.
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

/// A whole regular file, mapped read-only. Its bytes stay in place when the object moves.
class MappedFile {
 public:
  MappedFile() = default;
  explicit MappedFile(const std::filesystem::path& path);
  explicit MappedFile(const ReadOnlyFile& file);
  MappedFile(MappedFile&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  MappedFile& operator=(MappedFile&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }
  /// Takes a part of bytes() out of the resident set, so that a pass over a huge file runs in flat
  /// memory. The part stays readable.
  void release(std::string_view part) const;

 private:
  std::string_view bytes_;
};

/// A file that appears at its path, complete and on disk, when it is committed. Until then an
/// older file at that path is untouched, and without a commit nothing is left behind.
class AtomicFile {
 public:
  /// Creates the folders above `path` too.
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  /// Appends, through a buffer.
  void write(std::string_view bytes);
  /// Appends all that was written to `other`, which can serve as scratch space this way.
  void append(AtomicFile& other);
  /// The bytes written so far.
  uint64_t size() const { return flushed_ + buffer_.size(); }
  /// Puts everything on disk, after which only a rename can still fail. commit() does this too.
  void sync();
  void commit();

 private:
  void flush();
  void write_through(std::string_view bytes);

  std::filesystem::path path_;
  std::filesystem::path temporary_;  ///< Empty while the file has no name.
  Descriptor file_;
  std::string buffer_;
  uint64_t flushed_ = 0;
};

/// Writes a small file atomically.
void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace m3d::io
