// Text as people save it, turned into UTF-8 with no byte-order mark and "\n" at the ends of lines.
#pragma once

#include <cstdint>
#include <filesystem>
#include <m3d/error.hpp>
#include <string>
#include <string_view>

namespace m3d::text {

/// Reads a whole file that is small enough for memory. UTF-8, UTF-16 and UTF-32 are told apart by
/// content, and CRLF and CR become LF. A missing, unreadable or ill-formed file is bad input.
std::string read_text_file(const std::filesystem::path& path);

/// The same for bytes that are already in memory. `name` is for messages.
std::string decode_text(std::string_view bytes, std::string_view name);

enum class Encoding { utf8, utf16_le, utf16_be, utf32_le, utf32_be };

/// The encoding of a file that starts with `head`: from its byte-order mark, else from the zero
/// bytes that UTF-16 leaves in Latin text, else UTF-8.
Encoding detect_encoding(std::string_view head);

/// A place in decoded text. Both count from 1, and the column is in bytes.
struct Place {
  int64_t line = 1;
  int64_t column = 1;

  /// Moves past `text`.
  void advance(std::string_view text);
};

/// The error for a `byte` that is not UTF-8.
Error invalid_utf8(std::string_view name, const Place& place, char byte);

/// Decodes a stream piece by piece. The result does not depend on where the pieces are cut.
class Decoder {
 public:
  Decoder(Encoding encoding, std::string name) : encoding_(encoding), name_(std::move(name)) {}

  /// Appends the whole characters in `bytes` to `text`, and keeps the rest for the next call.
  void decode(std::string_view bytes, std::string& text);
  /// Throws if the stream stopped inside a character.
  void finish() const;

 private:
  /// Each returns the number of bytes that it used.
  size_t decode_utf8(std::string_view bytes, std::string& text);
  size_t decode_wide(std::string_view bytes, std::string& text);
  void emit(std::string_view utf8, std::string& text);

  Encoding encoding_;
  std::string name_;
  std::string partial_;  ///< The start of a character that the last piece cut.
  Place place_;
  bool at_start_ = true;
  bool after_return_ = false;
};

}  // namespace m3d::text
