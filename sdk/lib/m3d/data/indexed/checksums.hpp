// Hashes, checksums of a file's blocks, and a cache of them for files too large to read at each start.
#pragma once

#include <functional>
#include <m3d/context.hpp>
#include <m3d/support/io/file.hpp>
#include <vector>

namespace m3d::indexed {

/// XXH3, the hash behind cache keys and fingerprints. Its values are stored, so it never changes. To hash
/// several parts, pass each result as the next `seed`.
uint64_t hash(std::string_view bytes, uint64_t seed = 0);

/// Less than the system reads ahead, so that a verified sample costs the disk no more than another.
inline constexpr int64_t checksum_block_bytes = int64_t{1} << 16;

using Checksum = uint32_t;

inline Checksum checksum(std::string_view block) { return static_cast<Checksum>(hash(block)); }

/// A Checksum for each block of the file, as little-endian bytes. It reads on all threads.
std::string block_checksums(const Context& context, const io::ReadOnlyFile& file);

/// The result of `compute`, which must follow from the contents of `files` and from `purpose` alone. If the
/// files are large, it is kept in the cache until one of them is written to or replaced, and of several
/// processes only one computes it. A cache that cannot be written costs only time.
std::string cached_result(const std::vector<std::filesystem::path>& files, std::string_view purpose,
                          const std::function<std::string()>& compute);

}  // namespace m3d::indexed
