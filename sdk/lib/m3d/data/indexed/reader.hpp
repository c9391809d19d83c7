// A .bin and .idx pair, open for reading.
#pragma once

#include <atomic>
#include <m3d/data/indexed/file_limits.hpp>
#include <m3d/data/indexed/index.hpp>
#include <span>

namespace m3d::indexed {

/// The prefix of a pair, from the prefix itself or the path of either file.
std::string prefix_of(const std::string& path);

/// Throws bad input unless both files of a pair exist.
void check_present(const std::string& prefix);

/// What the tokens must be whenever they are read.
struct Verification {
  std::string checksums;  ///< From block_checksums().
  /// Makes the error for files that differ, from a phrase that names the file and the place.
  std::function<Error(const std::string& difference)> refuse;
};

/// Reads a pair. It holds nothing for each document, and is safe to use from several threads.
class Reader {
 public:
  /// Checks the whole index, in flat memory.
  explicit Reader(std::string prefix);
  /// Each block of the .bin is then compared with its checksum as it is read.
  Reader(std::string prefix, Verification verification);

  const std::string& prefix() const { return prefix_; }
  const Index& index() const { return index_; }

  /// Throws if either file has another size by now, or the index other contents. Whoever uses index() over a
  /// long time calls this before each use, since it is mapped, and a shorter file would end the process.
  void require_unchanged() const;

  /// Copies the ids from token `first` on. One outside [0, vocab) is bad input.
  void read(int64_t first, std::span<int32_t> ids, int64_t vocab = int64_t{1} << 31) const;
  /// Passes the ids of the tokens [begin, end) in blocks, in flat memory.
  void stream(int64_t begin, int64_t end, const std::function<void(std::span<const int32_t>)>& take) const;
  /// Takes the index out of the resident set, for a pass over a huge one.
  void release_index() const { idx_.release(idx_.bytes()); }

  /// A hash of the index and of the inspected tokens: all of a .bin of up to 64 MiB, else 64 MiB
  /// in evenly spread blocks.
  uint64_t digest() const;
  /// A hash of the checksums of all tokens, if they are verified.
  uint64_t content_hash() const;
  /// Checks the inspected tokens against a vocabulary, so that a wrong one shows before training.
  void check_ids(int64_t vocab) const;

 private:
  /// The bytes from `offset` on that fill `buffer`, or that the .bin had left when it was opened.
  std::string_view fetch(int64_t offset, std::span<char> buffer) const;
  void inspect(const std::function<void(int64_t first, int64_t count)>& visit) const;
  void convert(const char* source, int64_t first, std::span<int32_t> ids, int64_t vocab) const;
  template <class T>
  void convert_as(const char* source, int64_t first, std::span<int32_t> ids, int64_t vocab) const;

  std::string prefix_;
  ReopenableFile idx_file_;
  mutable std::atomic<int64_t> idx_changed_ns_;  ///< When its contents were last known to be right.
  MappedOrCopiedFile idx_;
  ReopenableFile bin_;
  uint64_t index_hash_ = 0;
  Index index_;
  Verification verification_;
};

}  // namespace m3d::indexed
