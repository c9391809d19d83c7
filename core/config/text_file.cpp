#include "core/config/text_file.hpp"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>

#include "core/base/error.hpp"

namespace m3d::core {
namespace {

/// A blend of 65,536 sources has 128 bytes for each.
constexpr std::size_t largest_file = 8U << 20U;

std::string read_bytes(const std::string& path) {
  const auto close = [](std::FILE* opened) { std::fclose(opened); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"), close);
  std::string bytes;
  for (std::size_t read = 0; file && read == bytes.size() && read <= largest_file;) {
    bytes.resize(2 * read + 4096);
    read += std::fread(&bytes[read], 1, bytes.size() - read, file.get());
    if (read < bytes.size()) {
      bytes.resize(read);
      break;
    }
  }
  if (!file || std::ferror(file.get()) != 0) throw bad_input("{}: {}", path, std::strerror(errno));
  if (bytes.size() > largest_file) throw bad_input("{}: it is over 8 MiB, which no config is", path);
  return bytes;
}

/// TOML starts with an ASCII character, so UTF-16 shows even without its mark.
const char* utf16_variant(std::string_view bytes) {
  if (bytes.size() < 2) return nullptr;
  if (bytes.starts_with("\xFF\xFE") || (bytes[0] != 0 && bytes[1] == 0)) return "UTF-16LE";
  if (bytes.starts_with("\xFE\xFF") || (bytes[0] == 0 && bytes[1] != 0)) return "UTF-16BE";
  return nullptr;
}

std::string to_utf8(std::string bytes, const char* encoding, const std::string& path) {
  std::string text(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    throw bad_input("{}: save it as UTF-8, not {}", path, encoding);
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  text.resize(text.size() - room);
  if (unread > 0)
    throw bad_input("{}:{}: this is not valid {}", path, std::ranges::count(text, '\n') + 1, encoding);
  return text;
}

}  // namespace

std::string read_text_file(const std::string& path) {
  std::string text = read_bytes(path);
  if (const char* encoding = utf16_variant(text)) text = to_utf8(std::move(text), encoding, path);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  // Old Mac editors end lines with a lone carriage return.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  return text;
}

}  // namespace m3d::core
