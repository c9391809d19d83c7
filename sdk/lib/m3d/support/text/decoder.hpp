// Turns a file's bytes into UTF-8 with no byte-order mark and "\n" at the ends of lines. A byte-order mark
// picks UTF-16 or UTF-32, which iconv converts. Anything else must be UTF-8.
#pragma once

#include <cstdint>
#include <filesystem>
#include <m3d/error.hpp>
#include <memory>
#include <string>
#include <string_view>

namespace m3d::text {

/// Reads all of a file or pipe that is small enough for memory, as decode_text does. One that is missing,
/// unreadable or longer than `max_bytes` is bad input.
std::string read_text_file(const std::filesystem::path& path, size_t max_bytes = SIZE_MAX);

/// Decodes a whole file. Ill-formed text is bad input, and so is a zero byte. `name` is for messages.
std::string decode_text(std::string_view bytes, std::string_view name);

/// The encoding of a file that starts with `head`, as iconv names it.
std::string_view encoding_of(std::string_view head);

/// The position of a zero byte at the start of `head`, or beside its first space or newline; else npos.
/// UTF-16 has one there, and without a byte-order mark it would pass for UTF-8.
size_t find_leading_zero(std::string_view head);

/// A place in decoded text. Both count from 1, and the column is in bytes.
struct Place {
  int64_t line = 1;
  int64_t column = 1;

  /// Moves past `text`.
  void advance(std::string_view text);
};

/// The error for the byte after `before` and `text[0, position)`, which is zero or is not UTF-8.
Error bad_byte(std::string_view name, std::string_view text, size_t position, Place before = {});

/// Decodes a stream chunk by chunk. The result does not depend on where the chunks end.
class Decoder {
 public:
  /// `head` is the start of the stream: four bytes or more, if it has them. It is only looked at. CRLF and CR
  /// become LF, unless `keeps_returns`.
  Decoder(std::string_view head, std::string name, bool keeps_returns = false);

  /// Appends the complete characters in `bytes` to `text`, and keeps the rest for the next call.
  void decode(std::string_view bytes, std::string& text);
  /// Throws if the stream stopped inside a character.
  void finish() const;

 private:
  /// Each returns the number of bytes that it used.
  size_t validate(std::string_view bytes, std::string& text);
  size_t convert(std::string_view bytes, std::string& text);
  void emit(std::string_view utf8, std::string& text);

  std::string_view encoding_;
  std::shared_ptr<void> converter_;  ///< An iconv_t. UTF-8 needs none.
  std::string name_;
  bool keeps_returns_;
  std::string partial_;  ///< The start of a character that the last chunk ended in.
  Place place_;
  bool at_start_ = true;
  bool after_return_ = false;
};

}  // namespace m3d::text
