// gzip, bzip2, xz and zstd. Their own libraries do the work, because libarchive's filters do not verify
// gzip's checksum and take a damaged header for plain data.
#pragma once

#include <exception>
#include <m3d/data/documents/stream.hpp>

namespace m3d::documents {

/// True if a file that starts with `head` (ten bytes, if it has them) is compressed.
bool is_compressed(std::string_view head);

/// The contents of a compressed stream, and of any that follow it. Damage or truncation is bad input.
/// With `cut`, a truncation ends the contents instead, and its error is stored there.
std::unique_ptr<Stream> decompress(std::unique_ptr<Stream> compressed, std::exception_ptr* cut = nullptr);

}  // namespace m3d::documents
