#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <m3d/data/indexed/file_limits.hpp>

namespace m3d::indexed {
namespace {

/// The limit that this counts toward is the process's, whichever rank maps a file.
std::atomic<int64_t> live_mappings = 0;

/// An eighth of the system's limit is left to libraries, threads and the allocator.
int64_t most_mappings() {
  static const int64_t most = [] {
    int64_t limit = 65'530;  // Linux's default.
    std::ifstream("/proc/sys/vm/max_map_count") >> limit;
    return limit - limit / 8;
  }();
  return most;
}

rlimit open_file_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit;
}

}  // namespace

ReopenableFile::ReopenableFile(const std::filesystem::path& path) : path_(path) {
  io::ReadOnlyFile file(path);
  size_ = file.size();
  // A new descriptor has the lowest free number, so it counts those below it.
  if (static_cast<rlim_t>(file.descriptor().get()) < open_file_limit().rlim_cur / 2) open_ = std::move(file);
}

MappedOrCopiedFile::MappedOrCopiedFile(const ReopenableFile& file) {
  file.use([&](const io::ReadOnlyFile& open) {
    if (live_mappings < most_mappings()) {
      mapped_.emplace(open);
      ++live_mappings;
    } else {
      copy_.resize(open.size());
      copy_.resize(open.read(0, copy_).size());
    }
  });
}

MappedOrCopiedFile::~MappedOrCopiedFile() {
  if (mapped_) --live_mappings;
}

void allow_open_files(uint64_t files) {
  constexpr rlim_t other_files = 256;  // Logs, checkpoints and connections.
  rlimit limit = open_file_limit();
  limit.rlim_cur = std::clamp<rlim_t>(2 * (files + other_files), limit.rlim_cur, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);  // If it fails, more files are opened for each use.
}

}  // namespace m3d::indexed
