#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <m3d/support/text/decoder.hpp>
#include <m3d/support/text/utf8.hpp>
#include <memory>
#include <system_error>

namespace m3d::text {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

char32_t read_unit(std::string_view bytes, size_t position, size_t width, bool big_endian) {
  char32_t unit = 0;
  for (size_t i = 0; i < width; ++i) {
    unit = unit << 8 | static_cast<unsigned char>(bytes[position + (big_endian ? i : width - 1 - i)]);
  }
  return unit;
}

/// True if `head`, read as UTF-16, is mostly printable ASCII and has no control characters.
bool resembles_utf16(std::string_view head, bool big_endian) {
  const size_t units = std::min<size_t>(head.size() / 2, 2048);
  size_t ascii = 0;
  for (size_t i = 0; i < units; ++i) {
    const char32_t unit = read_unit(head, 2 * i, 2, big_endian);
    if (unit < 0x20 && (unit < '\t' || unit > '\r')) return false;
    if (unit < 0x7F) ++ascii;
  }
  return 2 * ascii > units;
}

/// True if more bytes could make a character of `bytes`.
bool is_cut_character(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  return lead >= 0xC2 && lead <= 0xF4 && bytes.size() < length &&
         std::all_of(bytes.begin() + 1, bytes.end(), is_continuation);
}

}  // namespace

Encoding detect_encoding(std::string_view head) {
  if (head.starts_with("\xFF\xFE\0\0"sv)) return Encoding::utf32_le;
  if (head.starts_with("\0\0\xFE\xFF"sv)) return Encoding::utf32_be;
  if (head.starts_with("\xFF\xFE") || resembles_utf16(head, false)) return Encoding::utf16_le;
  if (head.starts_with("\xFE\xFF") || resembles_utf16(head, true)) return Encoding::utf16_be;
  return Encoding::utf8;
}

void Place::advance(std::string_view text) {
  size_t line_start = 0;
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n', line_start)) {
    line_start = end + 1;
    ++line;
    column = 1;
  }
  column += static_cast<int64_t>(text.size() - line_start);
}

Error invalid_utf8(std::string_view name, const Place& place, char byte) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  const auto value = static_cast<unsigned char>(byte);
  return bad_input(name, ":", place.line, ":", place.column, ": invalid UTF-8 (byte 0x", digits[value >> 4],
                   digits[value & 15], "); if the file is in another encoding, convert it, as with ",
                   "`iconv -f WINDOWS-1252 -t UTF-8`");
}

void Decoder::decode(std::string_view bytes, std::string& text) {
  const auto run = [&](std::string_view piece) {
    return encoding_ == Encoding::utf8 ? decode_utf8(piece, text) : decode_wide(piece, text);
  };
  while (!partial_.empty() && !bytes.empty()) {
    partial_ += bytes.front();
    bytes.remove_prefix(1);
    partial_.erase(0, run(partial_));
  }
  if (partial_.empty()) partial_ = bytes.substr(run(bytes));
}

void Decoder::finish() const {
  if (partial_.empty()) return;
  throw bad_input(name_, ":", place_.line, ":", place_.column, ": the file ends inside a ",
                  encoding_ == Encoding::utf8 ? "UTF-8" : "UTF-16 or UTF-32",
                  " character; it is truncated, or in another encoding");
}

size_t Decoder::decode_utf8(std::string_view bytes, std::string& text) {
  const size_t valid = valid_utf8_prefix(bytes);
  emit(bytes.substr(0, valid), text);
  if (valid < bytes.size() && !is_cut_character(bytes.substr(valid))) {
    throw invalid_utf8(name_, place_, bytes[valid]);
  }
  return valid;
}

size_t Decoder::decode_wide(std::string_view bytes, std::string& text) {
  const size_t width = encoding_ == Encoding::utf16_le || encoding_ == Encoding::utf16_be ? 2 : 4;
  const bool big_endian = encoding_ == Encoding::utf16_be || encoding_ == Encoding::utf32_be;
  std::string utf8;
  size_t position = 0;
  for (; position + width <= bytes.size(); position += width) {
    char32_t code = read_unit(bytes, position, width, big_endian);
    if (width == 2 && code >= 0xD800 && code < 0xDC00) {
      if (position + 4 > bytes.size()) break;
      const char32_t low = read_unit(bytes, position + 2, 2, big_endian);
      if (low >= 0xDC00 && low < 0xE000) {
        code = join_surrogates(code, low);
        position += 2;
      }
    }
    if (is_surrogate(code) || code > 0x10FFFF) {
      emit(utf8, text);
      throw bad_input(name_, ":", place_.line, ":", place_.column, ": invalid UTF-", 8 * width,
                      is_surrogate(code) ? " (half of a surrogate pair)" : " (a value past U+10FFFF)");
    }
    append_utf8(utf8, code);
  }
  emit(utf8, text);
  return position;
}

void Decoder::emit(std::string_view utf8, std::string& text) {
  if (utf8.empty()) return;
  if (at_start_ && utf8.starts_with(byte_order_mark)) utf8.remove_prefix(byte_order_mark.size());
  at_start_ = false;
  const size_t start = text.size();
  while (!utf8.empty()) {
    if (after_return_ && utf8.front() == '\n') utf8.remove_prefix(1);
    const size_t end = utf8.find('\r');
    after_return_ = end != std::string_view::npos;
    text += utf8.substr(0, end);
    if (!after_return_) break;
    text += '\n';
    utf8.remove_prefix(end + 1);
  }
  place_.advance(std::string_view(text).substr(start));
}

std::string decode_text(std::string_view bytes, std::string_view name) {
  Decoder decoder(detect_encoding(bytes), std::string(name));
  std::string text;
  decoder.decode(bytes, text);
  decoder.finish();
  return text;
}

std::string read_text_file(const std::filesystem::path& path) {
  const auto unreadable = [&] {
    return bad_input(path.string(), ": cannot be read: ", std::generic_category().message(errno));
  };
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) throw unreadable();
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (const size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    bytes.append(block.data(), count);
  }
  if (std::ferror(file.get()) != 0) throw unreadable();
  return decode_text(bytes, path.string());
}

}  // namespace m3d::text
