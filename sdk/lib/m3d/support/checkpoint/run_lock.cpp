#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <m3d/error.hpp>
#include <m3d/support/checkpoint/run_lock.hpp>

namespace m3d::checkpoint {

namespace fs = std::filesystem;

namespace {

constexpr const char* lock_name = ".lock";

fs::path lock_file_in(const fs::path& run) {
  std::error_code error;
  fs::create_directories(run, error);
  if (error) throw bad_input("run.dir: cannot create ", run.native(), ": ", error.message());
  for (const fs::path& folder : {run, run / "checkpoints"}) {
    if (access(folder.c_str(), W_OK | X_OK) != 0 && errno != ENOENT)
      throw bad_input("run.dir: ", folder.native(), " is not a writable folder");
  }
  return run / lock_name;
}

}  // namespace

RunLock::RunLock(const fs::path& run) : file_(lock_file_in(run), O_RDWR | O_CREAT) {
  // A file system without locks cannot say, and must not stop the run.
  if (flock(file_.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    throw bad_input("another process is running in ", run.native(), "; wait for it, or change run.dir");
  file_.write(0, token_ + "\n");
  file_.sync();
}

void RunLock::require_held() const {
  // Opening makes an NFS client ask the server.
  const io::Descriptor found(open(file_.path().c_str(), O_RDONLY | O_CLOEXEC));
  bool lost = !found && (errno == ENOENT || errno == ENOTDIR || errno == ESTALE);
  if (found) {
    struct stat there {};
    struct stat own {};
    std::array<char, 32> text{};
    const ssize_t count = pread(found.get(), text.data(), token_.size(), 0);
    lost = (count >= 0 && std::string_view(text.data(), count) != token_) ||
           (fstat(found.get(), &there) == 0 && fstat(file_.descriptor(), &own) == 0 &&
            there.st_ino != own.st_ino);
  }
  if (!lost) return;
  throw failure(file_.path().parent_path().native(),
                " was removed, replaced or taken by another job, so this one writes no more there");
}

bool RunLock::is_shared(const fs::path& run, const std::string& token) {
  refresh_names(run);
  try {
    return File(run / lock_name, O_RDONLY).read(0, token.size()) == token;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace m3d::checkpoint
