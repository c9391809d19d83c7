// Reads, writes, renames and lists the files of checkpoints.
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <m3d/support/checkpoint/checksum.hpp>
#include <m3d/support/checkpoint/file.hpp>
#include <random>

namespace m3d::checkpoint {

namespace fs = std::filesystem;

File::File(fs::path path, int flags)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  ++completed_file_calls;
  if (descriptor_) return;
  if (flags == O_RDONLY && errno == ENOENT) throw damage(path_, "is missing");
  fail(flags == O_RDONLY ? "read" : "write");
}

File File::create(fs::path path) { return {std::move(path), O_WRONLY | O_CREAT | O_EXCL}; }

void File::fail(const char* action) const {
  const std::string cause = std::generic_category().message(errno);
  throw failure("cannot ", action, " ", path_.native(), ": ", cause);
}

uint64_t File::size() const {
  const off_t end = lseek(descriptor(), 0, SEEK_END);
  if (end < 0) fail("read");
  return end;
}

void File::write(uint64_t offset, std::string_view bytes) const {
  if (!descriptor_.write_at(offset, bytes)) fail("write");
  ++completed_file_calls;
}

std::string File::read(uint64_t offset, uint64_t bytes) const {
  std::string text(bytes, '\0');
  const int64_t count = descriptor_.read_at(offset, text);
  if (count < 0 && errno == EIO) throw damage(path_, "cannot be read: the disk reports an error");
  if (count < 0) fail("read");
  if (count < std::ssize(text)) throw damage(path_, "is cut short");
  ++completed_file_calls;
  return text;
}

void File::sync() const {
  if (!descriptor_.sync()) fail("write");
  ++completed_file_calls;
}

std::string unique_name() {
  std::random_device random;
  return hexadecimal(uint64_t{random()} << 32U | random());
}

void rename_file(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  ++completed_file_calls;
  // An NFS server that is sent the request twice reports the failure of the second (rename(2), BUGS).
  if (std::error_code absent; !error || (error == std::errc::no_such_file_or_directory && exists(to, absent)))
    return;
  throw failure("cannot rename ", from.native(), " to ", to.native(), ": ", error.message());
}

void refresh_names(const fs::path& folder) {
  fs::path above;
  for (const fs::path& part : "." / folder) {
    const io::Descriptor opened(open((above /= part).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    ++completed_file_calls;
  }
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != end(entry); entry.increment(error))
    names.push_back(entry->path().filename());
  ++completed_file_calls;
  if (error == std::errc::no_such_file_or_directory && !fs::is_symlink(folder)) return {};
  if (error) throw failure("cannot read ", folder.native(), ": ", error.message());
  return names;
}

std::map<int64_t, fs::path> checkpoints_in(const fs::path& folder) {
  constexpr std::string_view prefix = "step-";
  std::map<int64_t, fs::path> found;
  for (const std::string& name : names_in(folder)) {
    const int64_t step = name.starts_with(prefix) ? std::strtoll(&name[prefix.size()], nullptr, 10) : 0;
    if (step > 0 && name == concat(prefix, step)) found[step] = folder / name;
  }
  return found;
}

}  // namespace m3d::checkpoint
