// The digest that a file should have.
#pragma once

#include <filesystem>
#include <string>

namespace m3d::fetch {

struct Checksum {
  /// `git_blob` is the SHA-1 that Git gives a file, which the hub publishes for small files.
  enum Kind { none, md5, sha1, sha256, git_blob } kind = none;
  std::string digits;  ///< Lowercase hexadecimal.

  explicit operator bool() const { return kind != none; }

  /// Hexadecimal digits, whose number tells the kind. None if they are anything else.
  static Checksum from_digits(std::string_view digits);
  /// What a user gives: digits, with an optional "md5:", "sha1:" or "sha256:". It throws otherwise.
  static Checksum parse(std::string_view text);
  /// What the hub's ETag says: a large file's SHA-256, or a small one's `git_blob`. None for any other tag.
  static Checksum from_etag(std::string tag);

  const char* name() const;
  /// The file's digest of this kind.
  std::string of(const std::filesystem::path& file) const;
  bool matches(const std::filesystem::path& file) const;
};

/// In hexadecimal.
std::string sha256_of(std::string_view text);

}  // namespace m3d::fetch
