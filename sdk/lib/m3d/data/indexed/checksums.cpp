#include <unistd.h>
#include <xxhash.h>

#include <array>
#include <chrono>
#include <cstring>
#include <m3d/data/indexed/checksums.hpp>
#include <m3d/support/io/cache.hpp>
#include <optional>
#include <thread>

namespace m3d::indexed {
namespace {

/// Up to this size, reading the files again takes a few milliseconds.
constexpr int64_t uncached_bytes = int64_t{16} << 20;
constexpr int64_t blocks_per_task = 64;
constexpr int64_t blocks_per_report = int64_t{1} << 14;

/// What changes whenever the contents of some files do.
struct Stamp {
  explicit Stamp(const std::vector<std::filesystem::path>& files) {
    for (const std::filesystem::path& file : files) {
      const io::FileStatus now = io::ReadOnlyFile(file).status();
      key = hash(concat(std::filesystem::canonical(file).native(), " ", now.inode, " ", now.size, " ",
                        now.modified_ns, " ", now.changed_ns),
                 key);
      bytes += now.size;
      changed_ns = std::max(changed_ns, now.changed_ns);
    }
  }

  /// A write within the same tick of the file system's clock would leave the stamp as it is.
  void await_next_tick() const {
    using namespace std::chrono;
    const nanoseconds tick = changed_ns % 1'000'000'000 == 0 ? 2000ms : 20ms;
    const nanoseconds age = system_clock::now().time_since_epoch() - nanoseconds(changed_ns);
    std::this_thread::sleep_for(std::min(tick, tick - age));
  }

  uint64_t key = 0;
  int64_t bytes = 0;
  int64_t changed_ns = 0;
};

std::string with_checksum(std::string_view value) { return concat(hash(value), "\n", value); }

std::optional<std::string> read_entry(const std::filesystem::path& entry) {
  if (std::error_code absent; !std::filesystem::exists(entry, absent)) return std::nullopt;
  const io::MappedFile file(entry);
  const std::string_view value = file.bytes().substr(file.bytes().find('\n') + 1);
  return file.bytes() == with_checksum(value) ? std::optional<std::string>(value) : std::nullopt;
}

}  // namespace

std::string block_checksums(const Context& context, const io::ReadOnlyFile& file) {
  const int64_t blocks = (file.size() + checksum_block_bytes - 1) / checksum_block_bytes;
  std::string all(blocks * sizeof(Checksum), '\0');
  for (int64_t done = 0; done < blocks; done += blocks_per_report) {
    if (done > 0) context.progress(concat("reading ", file.path().native(), ": ", 100 * done / blocks, "%"));
    const int64_t count = std::min(blocks_per_report, blocks - done);
    // All blocks of a sparse file's hole are alike.
    const bool hole = lseek(file.descriptor().get(), done * checksum_block_bytes, SEEK_DATA) >=
                      (done + count) * checksum_block_bytes;
    const auto task = [&](int64_t begin, int64_t end) {
      std::array<char, checksum_block_bytes> buffer;
      Checksum sum = 0;
      for (int64_t block = done + begin; block < done + end; ++block) {
        if (!hole || block == done) sum = checksum(file.read(block * checksum_block_bytes, buffer));
        std::memcpy(&all[block * sizeof(sum)], &sum, sizeof(sum));
      }
    };
    context.threads().parallel_ranges(count, hole ? count : blocks_per_task, task);
  }
  if (blocks > blocks_per_report) context.progress("");
  return all;
}

std::string cached_result(const std::vector<std::filesystem::path>& files, std::string_view purpose,
                          const std::function<std::string()>& compute) {
  const Stamp stamp(files);
  if (stamp.bytes <= uncached_bytes) return compute();
  std::filesystem::path entry;
  std::optional<io::FileLock> lock;
  try {
    entry = io::cache_root() / "checksums" /
            io::entry_name(files[0].filename().native(), hash(purpose, stamp.key));
    if (std::optional<std::string> known = read_entry(entry)) return *std::move(known);
    lock.emplace(entry.native() + ".lock");
    if (std::optional<std::string> known = read_entry(entry)) return *std::move(known);
  } catch (const Error&) {
    return compute();
  }
  stamp.await_next_tick();
  std::string value = compute();
  try {
    io::write_file(entry, with_checksum(value));
  } catch (const Error&) {
    return value;
  }
  return value;
}

uint64_t hash(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace m3d::indexed
