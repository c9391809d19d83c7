// Opens a regular file, and reads it by position.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <m3d/support/io/read_only_file.hpp>

namespace m3d::io {

// Without O_NONBLOCK, opening a named pipe waits for a writer.
ReadOnlyFile::ReadOnlyFile(std::filesystem::path path)
    : path_(std::move(path)), file_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat found {};
  if (!file_ || fstat(file_.get(), &found) != 0) throw file_error(path_, "open the file", errno);
  if (S_ISDIR(found.st_mode)) throw file_error(path_, "open the file", EISDIR);
  if (!S_ISREG(found.st_mode)) throw bad_input(path_.native(), ": this is not a regular file");
  size_ = found.st_size;
}

FileStatus ReadOnlyFile::status() const {
  struct stat found {};
  if (fstat(file_.get(), &found) != 0) throw file_error(path_, "read the file", errno);
  const auto nanoseconds = [](const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; };
  return {found.st_ino, found.st_size, nanoseconds(found.st_mtim), nanoseconds(found.st_ctim)};
}

std::string_view ReadOnlyFile::read(int64_t offset, std::span<char> buffer) const {
  const int64_t done = file_.read_at(offset, buffer);
  if (done < 0) throw file_error(path_, "read the file", errno);
  return {buffer.data(), static_cast<std::size_t>(done)};
}

}  // namespace m3d::io
