// Unbuffered appends to a log, and numbered names for an earlier run's files.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <m3d/support/logs/step_log.hpp>

namespace m3d::logs {

StepLog::StepLog(const Context& context, std::filesystem::path path)
    : path_(std::move(path)), checkpoint_every_(context.setting("checkpoint.every").integer_or(0)) {
  if (const Option steps = context.setting("checkpoint.at")) {
    for (const Option& step : steps.list()) checkpoints_at_.insert(step.integer());
  }
  file_ = io::Descriptor(open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
  if (!file_) throw io::file_error(path_, "write the file", errno);
}

void StepLog::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file_.get(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw io::file_error(path_, "write the file", errno);
    bytes.remove_prefix(count);
  }
}

void StepLog::append_step(int64_t step, std::string_view bytes) {
  append(bytes);
  if ((checkpoint_every_ > 0 && step % checkpoint_every_ == 0) || checkpoints_at_.contains(step)) sync();
}

void StepLog::sync() {
  // A pipe or a terminal has nothing to put on a disk, and answers EINVAL.
  if (fdatasync(file_.get()) != 0 && errno != EINVAL) throw io::file_error(path_, "write the file", errno);
}

std::filesystem::path numbered(std::filesystem::path path, int number) {
  return path.replace_extension(concat(".", number, path.extension().native()));
}

int free_number(const std::vector<std::filesystem::path>& paths) {
  for (int number = 1;; ++number) {
    const auto taken = [&](const std::filesystem::path& path) {
      return exists(symlink_status(numbered(path, number)));
    };
    if (std::ranges::none_of(paths, taken)) return number;
  }
}

}  // namespace m3d::logs
