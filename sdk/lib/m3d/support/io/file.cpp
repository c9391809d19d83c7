// The system calls behind read-only, mapped and atomic files.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <m3d/support/io/file.hpp>
#include <system_error>

namespace m3d::io {
namespace {

constexpr std::size_t buffer_bytes = std::size_t{1} << 18U;

std::filesystem::path folder_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

/// The path by which a file with no name can be linked into a folder.
std::string descriptor_path(const Descriptor& file) { return concat("/proc/self/fd/", file.get()); }

bool is_at(const Descriptor& file, const std::filesystem::path& path) {
  struct stat own {};
  struct stat there {};
  return fstat(file.get(), &own) == 0 && stat(path.c_str(), &there) == 0 && own.st_dev == there.st_dev &&
         own.st_ino == there.st_ino;
}

/// Calls `create` with names beside `path` until one is free, and returns that name.
template <class Create>
std::filesystem::path create_beside(const std::filesystem::path& path, const Create& create) {
  for (int attempt = 0;; ++attempt) {
    std::filesystem::path name = folder_of(path) / concat(".m3d-", getpid(), "-", attempt, ".partial");
    if (create(name.c_str())) return name;
    if (errno != EEXIST) throw file_error(path, "create the file", errno);
  }
}

}  // namespace

Error file_error(const std::filesystem::path& path, std::string_view action, int error_number) {
  m3d_status status = M3D_FAILED;
  for (const int each : {ENOENT, ENOTDIR, EISDIR, EACCES, EPERM, EROFS, ELOOP, ENAMETOOLONG, EEXIST}) {
    if (error_number == each) status = M3D_BAD_INPUT;
  }
  return {status,
          concat(path.native(), ": cannot ", action, ": ", std::generic_category().message(error_number))};
}

void make_folders(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw file_error(folder, "create the folder", error.value());
}

bool has_file(const std::filesystem::path& folder, std::initializer_list<const char*> names) {
  std::error_code ignored;
  return std::ranges::any_of(
      names, [&](const char* name) { return exists(symlink_status(folder / name, ignored)); });
}

void refuse_lfs_pointer(std::string_view head, std::string_view file) {
  if (head.starts_with("version https://git-lfs"))
    throw bad_input(file, ": this is a Git LFS pointer, not the file itself; run `git lfs pull`");
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

int64_t Descriptor::read_at(uint64_t offset, std::span<char> buffer) const {
  int64_t done = 0;
  while (done < std::ssize(buffer)) {
    const ssize_t count =
        pread(number_, &buffer[done], buffer.size() - done, static_cast<off_t>(offset + done));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return -1;
    if (count > 0) done += count;
  }
  return done;
}

bool Descriptor::write_at(uint64_t offset, std::string_view bytes) const {
  for (uint64_t done = 0; done < bytes.size();) {
    const ssize_t count =
        pwrite(number_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) done += count;
  }
  return true;
}

// EINVAL comes from a file system that has nothing to sync.
bool Descriptor::sync() const { return fsync(number_) == 0 || errno == EINVAL; }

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

MappedFile::MappedFile(const std::filesystem::path& path) : MappedFile(ReadOnlyFile(path)) {}

MappedFile::MappedFile(const ReadOnlyFile& file) {
  if (file.size() == 0) return;
  const auto size = static_cast<std::size_t>(file.size());
  const void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor().get(), 0);
  if (start == MAP_FAILED) throw file_error(file.path(), "map the file", errno);
  bytes_ = {static_cast<const char*>(start), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void MappedFile::release(std::string_view part) const {
  if (part.empty()) return;
  const std::size_t into_page = (part.data() - bytes_.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<char*>(part.data() - into_page), part.size() + into_page, MADV_DONTNEED);
}

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code ignored;
  const std::filesystem::file_status existing = std::filesystem::status(path_, ignored);
  if (!path_.has_filename() || is_directory(existing)) throw file_error(path_, "create the file", EISDIR);
  // The rename would replace a device or a pipe, not write to it.
  if (is_other(existing)) throw bad_input(path_.native(), ": this is not a regular file");
  make_folders(folder_of(path_));
  // A file with no name vanishes even if the process is killed. Not every file system has them.
  file_ = Descriptor(open(folder_of(path_).c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, 0666));
  if (file_ && access(descriptor_path(file_).c_str(), F_OK) == 0) return;
  temporary_ = create_beside(path_, [&](const char* name) {
    const int number = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (number >= 0) file_ = Descriptor(number);
    return number >= 0;
  });
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  if (buffer_.size() + bytes.size() > buffer_bytes) flush();
  if (bytes.size() >= buffer_bytes) {
    write_through(bytes);
  } else {
    buffer_ += bytes;
  }
}

void AtomicFile::append(AtomicFile& other) {
  std::string block(std::min<uint64_t>(buffer_bytes, other.flushed_), '\0');
  for (uint64_t done = 0; done < other.flushed_;) {
    const int64_t count = other.file_.read_at(done, block);
    if (count <= 0) throw file_error(other.path_, "read the file back", count < 0 ? errno : EIO);
    write({block.data(), static_cast<std::size_t>(count)});
    done += count;
  }
  write(other.buffer_);
}

void AtomicFile::sync() {
  flush();
  if (!file_.sync()) throw file_error(path_, "write the file", errno);
}

void AtomicFile::commit() {
  sync();
  if (temporary_.empty()) {
    const std::string source = descriptor_path(file_);
    temporary_ = create_beside(path_, [&](const char* name) {
      return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
  }
  const int error = rename(temporary_.c_str(), path_.c_str()) == 0 ? 0 : errno;
  // An NFS server that is sent the request twice reports the failure of the second (rename(2), BUGS).
  if (error != 0 && !is_at(file_, path_)) throw file_error(path_, "replace the file", error);
  temporary_.clear();
  // This makes the new name durable. Some file systems refuse, and the file is whole either way.
  const Descriptor folder(open(folder_of(path_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder) folder.sync();
}

void AtomicFile::flush() {
  write_through(buffer_);
  buffer_.clear();
}

void AtomicFile::write_through(std::string_view bytes) {
  if (!file_.write_at(flushed_, bytes)) throw file_error(path_, "write the file", errno);
  flushed_ += bytes.size();
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace m3d::io
