#include "core/checkpoint/folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <random>

#include "core/checkpoint/watchdog.hpp"

namespace m3d::core {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view unfinished_prefix = ".unfinished-";

fs::path lock_file_in(const fs::path& run) {
  std::error_code error;
  fs::create_directories(run, error);
  if (error) throw bad_input("run.dir: cannot create {}: {}", run.string(), error.message());
  for (const fs::path& folder : {run, run / "checkpoints"}) {
    if (access(folder.c_str(), W_OK | X_OK) != 0 && errno != ENOENT)
      throw bad_input("run.dir: {} is not a writable folder", folder.string());
  }
  return run / ".lock";
}

/// The names in a folder. One that cannot be listed must not pass for empty.
std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error))
    names.push_back(entry.path().filename());
  if (error == std::errc::no_such_file_or_directory && !fs::is_symlink(folder)) return names;
  if (error) throw failure("cannot read {}: {}", folder.string(), error.message());
  return names;
}

/// The number in a name such as "step-12", or 0.
int64_t number_in(const std::string& name) {
  return name.size() > 5 ? std::strtoll(&name[5], nullptr, 10) : 0;
}

bool is_own_file(const std::string& name) {
  const auto rank = static_cast<int>(number_in(name));
  return name == "index.json" || name == rank_file(rank, "safetensors") || name == rank_file(rank, "json");
}

/// Removes a checkpoint's own files. Any others stay, and their folder with them.
void remove_checkpoint(const fs::path& folder) {
  std::error_code error;
  // A link leads to another run's checkpoint.
  for (const std::string& name : fs::is_symlink(folder) ? std::vector<std::string>() : names_in(folder)) {
    if (is_own_file(name)) fs::remove(folder / name, error);
    ++disk_answers;
  }
  fs::remove(folder, error);
}

}  // namespace

File::File(fs::path path, int flags)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  ++disk_answers;
  if (descriptor_ >= 0) return;
  if (flags == O_RDONLY && errno == ENOENT) throw damage(path_, "is missing");
  fail(flags == O_RDONLY ? "read" : "write");
}

File::~File() { close(descriptor_); }

void File::fail(const char* action) const {
  const std::string cause = std::generic_category().message(errno);
  throw failure("cannot {} {}: {}", action, path_.string(), cause);
}

uint64_t File::size() const { return std::max<off_t>(lseek(descriptor_, 0, SEEK_END), 0); }

void File::write(std::string_view bytes) const {
  for (; !bytes.empty(); ++disk_answers) {
    const ssize_t done = ::write(descriptor_, bytes.data(), bytes.size());
    if (done < 0 && errno != EINTR) fail("write");
    if (done > 0) bytes.remove_prefix(done);
  }
}

std::string File::read(uint64_t offset, uint64_t bytes) const {
  std::string text(bytes, '\0');
  for (uint64_t at = 0; at < bytes; ++disk_answers) {
    const ssize_t done = pread(descriptor_, &text[at], bytes - at, static_cast<off_t>(offset + at));
    if (done == 0) throw damage(path_, "is cut short");
    if (done < 0 && errno == EIO) throw damage(path_, "cannot be read: the disk reports an error");
    if (done < 0 && errno != EINTR) fail("read");
    at += std::max<ssize_t>(done, 0);
  }
  return text;
}

void File::sync() const {
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail("write");
  ++disk_answers;
}

// A file system without locks cannot say, and must not stop the run.
bool File::try_lock() const { return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

CheckpointFolder::CheckpointFolder(const fs::path& run)
    : root_(run / "checkpoints"),
      lock_(lock_file_in(run), O_RDWR | O_CREAT),
      unfinished_(fmt::format("{}{:08x}", unfinished_prefix, std::random_device()())) {
  if (!lock_.try_lock())
    throw bad_input("another process is running in {}; wait for it, or change run.dir", run.string());
  clear();
  lock_.write(unfinished_ + "\n");
  lock_.sync();
}

bool CheckpointFolder::is_shared(const fs::path& run, const std::string& unfinished) {
  std::string line;
  std::ifstream lock(run / ".lock");
  return std::getline(lock, line) && line == unfinished;
}

std::map<int64_t, fs::path> checkpoints_in(const fs::path& folder) {
  std::map<int64_t, fs::path> found;
  for (const std::string& name : names_in(folder)) {
    const int64_t step = number_in(name);
    if (step > 0 && name == fmt::format("step-{}", step)) found[step] = folder / name;
  }
  return found;
}

std::map<int64_t, fs::path> CheckpointFolder::all() const {
  std::map<int64_t, fs::path> found = checkpoints_in(root_);
  if (!found.empty()) return found;
  for (const std::string& name : names_in(root_)) {
    if (!name.starts_with(fmt::format("step-{}.damaged", number_in(name)))) continue;
    throw bad_input(
        "{} is damaged, and no good checkpoint is left; to start over, remove it or change run.dir",
        (root_ / name).string());
  }
  return found;
}

void CheckpointFolder::publish(int64_t step, int64_t keep) const {
  const fs::path hidden = root_ / unfinished_;
  File(hidden, O_RDONLY).sync();
  fs::rename(hidden, root_ / fmt::format("step-{}", step));
  for (const fs::path& folder : {root_, root_.parent_path()}) File(folder, O_RDONLY).sync();
  for (auto found = all(); std::ssize(found) > keep; found.erase(found.begin())) {
    std::error_code stays;
    const fs::path& old = found.begin()->second;
    if (!fs::is_directory(old, stays) || access(old.c_str(), R_OK | W_OK) != 0) continue;
    // It is hidden first, so that a kill leaves no part of it under its name. The user's files never move.
    const bool hide = std::ranges::all_of(names_in(old), is_own_file);
    if (hide) fs::rename(old, hidden, stays);
    if (!stays) remove_checkpoint(hide ? hidden : old);
  }
}

void CheckpointFolder::clear() const {
  for (const std::string& name : names_in(root_)) {
    if (name.starts_with(unfinished_prefix) && fs::is_directory(root_ / name))
      remove_checkpoint(root_ / name);
  }
}

fs::path CheckpointFolder::set_aside(const fs::path& checkpoint) {
  fs::path name = checkpoint.string() + ".damaged";
  for (int number = 2; fs::exists(name); ++number)
    name = fmt::format("{}.damaged-{}", checkpoint.string(), number);
  fs::rename(checkpoint, name);
  return name;
}

}  // namespace m3d::core
