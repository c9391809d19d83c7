// Reads a plain-text file as one document, in pieces of bounded size.
#include <m3d/data/documents/parser.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/utf8.hpp>

namespace m3d::documents {
namespace {

/// A file that starts with this much white space loses it, or memory would not be bounded.
constexpr size_t max_blank_bytes = size_t{1} << 20;

/// True if a character that is surely not white space starts at, or covers, `position`.
bool is_visible(std::string_view text, size_t position) {
  const char32_t code = text::first_code_point(text.substr(text::character_start(text, position)));
  return code > ' ' && !(code >= 0x7F && code <= 0xA0) && code != 0x1680 && code != 0x180E &&
         code != 0x3000 && !(code >= 0x2000 && code <= 0x200F) && !(code >= 0x2028 && code <= 0x202F) &&
         code != 0x205F;
}

/// The last `separator` before `limit` that has visible characters on both sides, or 0.
size_t last_lone(std::string_view text, char separator, size_t limit) {
  for (size_t at = text.rfind(separator, limit - 1); at != std::string_view::npos && at > 0;
       at = text.rfind(separator, at - 1)) {
    if (is_visible(text, at - 1) && is_visible(text, at + 1)) return at;
  }
  return 0;
}

/// Where to end a piece of at most `limit` bytes. `text` is longer than that.
size_t piece_end(std::string_view text, size_t limit) {
  if (const size_t newline = last_lone(text, '\n', limit)) return newline + 1;
  if (const size_t space = last_lone(text, ' ', limit)) return space;
  return text::character_start(text, limit);
}

/// Where every byte or every other starts to be zero, or npos. A stray zero is text; these are a part that
/// was never written, or UTF-16 that was appended to UTF-8.
size_t find_zeros(std::string_view text) {
  constexpr size_t span = 16;
  for (size_t at = text.find('\0'); at != std::string_view::npos && at + span <= text.size();
       at = text.find('\0', at + 1)) {
    size_t next = at + 2;
    while (next < at + span && text[next] == '\0') next += 2;
    if (next == at + span) return at;
  }
  return std::string_view::npos;
}

class TextParser final : public Parser {
 public:
  TextParser(TextStream& stream, size_t piece_bytes)
      : stream_(stream), piece_bytes_(std::max<size_t>(piece_bytes, 4)) {}

  bool next(Record& record, Counts& counts) override {
    if (!std::exchange(started_, true) && !find_text()) {
      ++counts.empty;
      return false;
    }
    const std::string_view ahead = stream_.peek(piece_bytes_ + 1);
    if (ahead.empty()) return false;
    Document& document = record.document;
    document.line = stream_.place().line;
    document.plain = true;
    document.continues = ahead.size() > piece_bytes_;
    document.text = document.continues ? ahead.substr(0, piece_end(ahead, piece_bytes_)) : ahead;
    if (const size_t zeros = find_zeros(document.text); zeros != std::string_view::npos) {
      stream_.skip(zeros);
      throw stream_.error(
          stream_.place().line,
          "a run of zero bytes starts here; the file is damaged, or it mixes UTF-8 and UTF-16");
    }
    stream_.skip(document.text.size());
    return true;
  }

 private:
  bool find_text() {
    return !text::is_blank(stream_.peek(max_blank_bytes).substr(0, max_blank_bytes)) || stream_.skip_space();
  }

  TextStream& stream_;
  size_t piece_bytes_;
  bool started_ = false;
};

}  // namespace

std::unique_ptr<Parser> text_parser(TextStream& stream, size_t piece_bytes) {
  return std::make_unique<TextParser>(stream, piece_bytes);
}

}  // namespace m3d::documents
