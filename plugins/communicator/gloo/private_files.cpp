// Writes and reads those files safely in shared folders, NFS included.
#include "private_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <m3d/support/checkpoint/file.hpp>

namespace m3d::tcp {
namespace {

namespace fs = std::filesystem;

const std::string file_prefix = ".m3d-join-";

/// With a hard link, another user could pass off a different file of this user's.
bool is_private(const io::Descriptor& file, struct stat& facts) {
  return file && fstat(file.get(), &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_nlink == 1 &&
         (facts.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

/// A server may store this user's files under another id, as NFS does root's. A new file shows which.
bool is_own_id(uid_t owner, const fs::path& folder) {
  if (owner == geteuid()) return true;
  std::string name = folder / (file_prefix + "XXXXXX");
  const io::Descriptor probe(mkostemp(name.data(), O_CLOEXEC));
  struct stat facts {};
  const bool same = is_private(probe, facts) && facts.st_uid == owner;
  if (probe) unlink(name.c_str());
  return same;
}

std::optional<std::string> read_private(const fs::path& path) {
  const io::Descriptor file(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct stat facts {};
  if (!is_private(file, facts) || !is_own_id(facts.st_uid, path.parent_path())) return std::nullopt;
  std::array<char, 4096> bytes;
  return std::string(bytes.data(), std::max<int64_t>(file.read_at(0, bytes), 0));
}

/// Opening the folder makes an NFS client check the list that it has cached.
std::vector<fs::path> files_in(const fs::path& folder, const std::string& prefix) {
  std::vector<fs::path> found;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (entry->path().filename().string().starts_with(file_prefix + prefix)) found.push_back(entry->path());
  }
  return found;
}

/// A rank that is killed while it waits leaves its file. A younger one may be a live job's.
void remove_leftovers(const fs::path& folder) {
  for (const fs::path& path : files_in(folder, "")) {
    std::error_code error;
    const fs::file_time_type written = fs::last_write_time(path, error);
    if (!error && written < fs::file_time_type::clock::now() - std::chrono::days(1) && read_private(path))
      fs::remove(path, error);
  }
}

}  // namespace

PrivateFile::~PrivateFile() {
  for (const fs::path& path : copies_) unlink(path.c_str());
}

void PrivateFile::add_copy(const fs::path& path, const std::string& contents) {
  io::Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file) return;
  struct stat facts {};
  // Other NFS clients see the contents once the file is closed.
  if (is_private(file, facts) && file.write_at(0, contents) && close(file.release()) == 0) {
    copies_.push_back(path);
  } else {
    unlink(path.c_str());
  }
}

SharedFolders::SharedFolders(const std::string& run, const std::vector<std::string>& others)
    : first_is_run_(!run.empty()) {
  std::error_code error;
  if (first_is_run_) {
    // An NFS client may have cached that the folder is absent, or is one that has been renamed since. Opening
    // the folders above corrects that, and so does making it on every rank. Should that fail, the rendezvous
    // uses the other folders, and the ranks then report it together.
    checkpoint::refresh_names(fs::absolute(run, error).parent_path());
    fs::create_directories(run, error);
    folders_.emplace_back(run);
  }
  for (const std::string& folder : others) {
    if (fs::is_directory(folder, error)) folders_.emplace_back(folder);
  }
}

PrivateFile SharedFolders::write(const std::string& name, const std::string& contents) const {
  PrivateFile file;
  for (const fs::path& folder : folders_) {
    remove_leftovers(folder);
    file.add_copy(folder / (file_prefix + name), contents);
    if (file && first_is_run_ && &folder == &folders_.front()) break;
  }
  return file;
}

std::optional<std::string> SharedFolders::read(const std::string& name) const {
  for (const fs::path& folder : folders_) {
    if (std::optional<std::string> contents = read_private(folder / (file_prefix + name))) return contents;
  }
  return std::nullopt;
}

std::vector<std::string> SharedFolders::read_all(const std::string& prefix) const {
  std::vector<std::string> all;
  for (const fs::path& folder : folders_) {
    for (const fs::path& path : files_in(folder, prefix)) {
      if (std::optional<std::string> contents = read_private(path)) all.push_back(std::move(*contents));
    }
  }
  return all;
}

std::string SharedFolders::describe() const {
  if (first_is_run_) return concat("run.dir (", folders_.front().string(), ")");
  std::string text;
  for (const fs::path& folder : folders_)
    text += (text.empty() ? "" : " or ") + (folder == "." ? "the working directory" : folder.string());
  return text;
}

}  // namespace m3d::tcp
