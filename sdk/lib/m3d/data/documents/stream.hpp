// Streams with lookahead. They stack: a file, its decompressor, an archive's member, its decoded text.
#pragma once

#include <cstdint>
#include <filesystem>
#include <m3d/format.hpp>
#include <m3d/support/io/file.hpp>
#include <m3d/support/text/decoder.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace m3d::documents {

class Stream {
 public:
  /// What one call of `fill` should add, at most.
  static constexpr size_t block_bytes = size_t{1} << 17;

  explicit Stream(std::string name) : name_(std::move(name)) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream() = default;

  const std::string& name() const { return name_; }
  /// The bytes ahead that are in memory. `more` and `peek` invalidate views.
  std::string_view view() const { return std::string_view(buffer_).substr(start_); }
  /// Lengthens the view. False at the end.
  bool more();
  /// The view, after lengthening it to `count` bytes if the stream has that many.
  std::string_view peek(size_t count = 1) {
    while (buffer_.size() - start_ < count && more()) {
    }
    return view();
  }
  /// Moves past bytes of the view.
  void skip(size_t count) { start_ += count; }
  /// The bytes skipped so far.
  uint64_t offset() const { return dropped_ + start_; }
  /// The file itself, for random access. Null unless this is a regular file.
  virtual const io::Descriptor* descriptor() const { return nullptr; }
  /// Adds bytes that were read through the descriptor to the progress count.
  virtual void count_read(size_t /*bytes*/) {}

 protected:
  /// Appends the next bytes, which may be none. False at the end.
  virtual bool fill(std::string& buffer) = 0;
  /// Called with skipped bytes before they leave memory.
  virtual void dropping() {}
  /// The last `count` skipped bytes, which must still be in memory.
  std::string_view behind(size_t count) const {
    return std::string_view(buffer_).substr(start_ - count, count);
  }

 private:
  std::string name_;
  std::string buffer_;
  size_t start_ = 0;
  uint64_t dropped_ = 0;
  bool ended_ = false;
};

/// True if `zeros` bytes that end at the offset `end` are what tar or dd adds to fill a block. More stand
/// where data was never written, as in a download that reserved its space and then stopped.
constexpr bool is_padding(uint64_t zeros, uint64_t end) {
  constexpr uint64_t block = 512;
  constexpr uint64_t record = 20 * block;
  return zeros <= block || (zeros < record && end % record == 0);
}

/// A file or a pipe. It adds what it reads to `bytes_read`.
std::unique_ptr<Stream> open_file(const std::filesystem::path& path, int64_t& bytes_read);

/// A copy of `bytes`.
std::unique_ptr<Stream> open_bytes(std::string name, std::string_view bytes);

/// Valid UTF-8 with "\n" at the ends of lines. It counts the lines, for messages.
class TextStream : public Stream {
 public:
  using Stream::Stream;

  /// Where the view starts.
  text::Place place();
  /// The position in the view of the first `needle` at or after `from`, lengthening the view as far as
  /// it takes; npos if there is none. The view counts as a record, whose size is limited.
  size_t find(std::string_view needle, size_t from = 0);
  /// Moves past white space and stray byte-order marks, which joined files have. False at the end.
  bool skip_space();

  /// A bad-input error that starts with the name and a line.
  template <class... Parts>
  Error error(int64_t line, const Parts&... parts) const {
    return bad_input(name(), ":", line, ": ", parts...);
  }
  Error record_too_large(int64_t line) const;

 private:
  void dropping() override { place(); }

  text::Place place_;
  uint64_t place_offset_ = 0;
};

/// The text of a stream. Ending inside a character is bad input. With `truncation`, that character is dropped
/// instead, and the error is stored there unless one already is.
std::unique_ptr<TextStream> decode(std::unique_ptr<Stream> bytes, std::exception_ptr* truncation = nullptr);

/// For a format with text access: its input, with lookahead and line numbers.
std::unique_ptr<TextStream> open_input(const Input& input);

}  // namespace m3d::documents
