#include <iconv.h>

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

/// True if more bytes could make a character of `bytes`.
bool is_truncated_character(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  return lead >= 0xC2 && lead <= 0xF4 && bytes.size() < length &&
         std::all_of(bytes.begin() + 1, bytes.end(), is_continuation);
}

}  // namespace

std::string_view encoding_of(std::string_view head) {
  if (head.starts_with("\xFF\xFE\0\0"sv)) return "UTF-32LE";
  if (head.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32BE";
  if (head.starts_with("\xFF\xFE")) return "UTF-16LE";
  return head.starts_with("\xFE\xFF") ? "UTF-16BE" : "UTF-8";
}

size_t find_leading_zero(std::string_view head) {
  for (const size_t at : {size_t{0}, head.find_first_of(" \n")}) {
    if (at >= head.size()) continue;
    if (const size_t zero = head.substr(0, at + 2).find('\0', at > 0 ? at - 1 : 0);
        zero != std::string_view::npos)
      return zero;
  }
  return std::string_view::npos;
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

Error bad_byte(std::string_view name, std::string_view text, size_t position, Place before) {
  before.advance(text.substr(0, position));
  const std::string place = concat(name, ":", before.line, ":", before.column, ": ");
  const auto byte = static_cast<unsigned char>(text[position]);
  if (byte == 0) {
    return bad_input(place, "the text has a zero byte; if the file is UTF-16 without a byte-order mark, ",
                     "convert it, as with `iconv -f UTF-16LE -t UTF-8`");
  }
  constexpr std::string_view digits = "0123456789ABCDEF";
  return bad_input(
      place, "invalid UTF-8 (byte 0x", digits[byte >> 4], digits[byte & 15],
      "); if the file is in another encoding, convert it, as with `iconv -f WINDOWS-1252 -t UTF-8`");
}

Decoder::Decoder(std::string_view head, std::string name, bool keeps_returns)
    : encoding_(encoding_of(head)), name_(std::move(name)), keeps_returns_(keeps_returns) {
  if (encoding_ == "UTF-8") {
    if (const size_t zero = find_leading_zero(head); zero != std::string_view::npos)
      throw bad_byte(name_, head, zero);
    return;
  }
  iconv_t converter = iconv_open("UTF-8", std::string(encoding_).c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) throw failure(name_, ": iconv cannot convert ", encoding_);
  converter_.reset(converter, iconv_close);
}

void Decoder::decode(std::string_view bytes, std::string& text) {
  const auto run = [&](std::string_view chunk) {
    return converter_ ? convert(chunk, text) : validate(chunk, text);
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
  throw bad_input(name_, ":", place_.line, ":", place_.column, ": the file ends inside a ", encoding_,
                  " character; it is truncated, or in another encoding");
}

/// UTF-8 needs no conversion, and checking it takes a fraction of iconv's time.
size_t Decoder::validate(std::string_view bytes, std::string& text) {
  const size_t valid = valid_utf8_prefix(bytes);
  emit(bytes.substr(0, valid), text);
  if (valid < bytes.size() && !is_truncated_character(bytes.substr(valid)))
    throw bad_byte(name_, bytes.substr(valid), 0, place_);
  return valid;
}

size_t Decoder::convert(std::string_view bytes, std::string& text) {
  std::string utf8(2 * bytes.size(), '\0');  // Two bytes become at most three.
  char* from = const_cast<char*>(bytes.data());
  char* to = utf8.data();
  size_t unread = bytes.size();
  size_t room = utf8.size();
  const bool invalid = iconv(converter_.get(), &from, &unread, &to, &room) == SIZE_MAX && errno == EILSEQ;
  emit({utf8.data(), to}, text);
  if (invalid) throw bad_input(name_, ":", place_.line, ":", place_.column, ": invalid ", encoding_);
  return bytes.size() - unread;
}

void Decoder::emit(std::string_view utf8, std::string& text) {
  if (utf8.empty()) return;
  if (at_start_ && utf8.starts_with(byte_order_mark)) utf8.remove_prefix(byte_order_mark.size());
  at_start_ = false;
  const size_t start = text.size();
  while (!utf8.empty()) {
    if (after_return_ && utf8.front() == '\n') utf8.remove_prefix(1);
    const size_t end = keeps_returns_ ? std::string_view::npos : utf8.find('\r');
    after_return_ = end != std::string_view::npos;
    text += utf8.substr(0, end);
    if (!after_return_) break;
    text += '\n';
    utf8.remove_prefix(end + 1);
  }
  place_.advance(std::string_view(text).substr(start));
}

std::string decode_text(std::string_view bytes, std::string_view name) {
  Decoder decoder(bytes, std::string(name));
  std::string text;
  decoder.decode(bytes, text);
  decoder.finish();
  if (const size_t zero = text.find('\0'); zero != std::string::npos) throw bad_byte(name, text, zero);
  return text;
}

std::string read_text_file(const std::filesystem::path& path, size_t max_bytes) {
  const auto unreadable = [&] {
    return bad_input(path.string(), ": cannot be read: ", std::generic_category().message(errno));
  };
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) throw unreadable();
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (const size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    bytes.append(block.data(), count);
    if (bytes.size() <= max_bytes) continue;
    constexpr size_t mebibyte = size_t{1} << 20;
    throw bad_input(
        path.string(), ": the file is larger than the limit of ",
        max_bytes % mebibyte == 0 ? concat(max_bytes / mebibyte, " MiB") : concat(max_bytes, " bytes"));
  }
  if (std::ferror(file.get()) != 0) throw unreadable();
  return decode_text(bytes, path.string());
}

}  // namespace m3d::text
