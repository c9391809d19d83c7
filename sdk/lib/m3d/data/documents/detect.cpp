#include <m3d/data/documents/detect.hpp>
#include <m3d/data/documents/json_scanner.hpp>
#include <m3d/data/documents/names.hpp>
#include <m3d/data/fetch/web_page.hpp>
#include <m3d/support/io/file.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/utf8.hpp>

namespace m3d::documents {
namespace {

using text::consume;
using text::npos;

/// True if all of `head` is objects and arrays, of which the last may be truncated.
bool is_well_formed_json(std::string_view head, bool is_truncated) {
  if (text::find_leading_zero(head) != npos) return false;
  const std::unique_ptr<TextStream> stream = decode(open_bytes("", head));
  JsonScanner scanner(*stream);
  try {
    while (scanner.peek() == '{' || scanner.peek() == '[') scanner.skip_value(0);
    return !stream->skip_space();
  } catch (const Error&) {
    constexpr size_t longest_truncated_token = 32;
    return stream->view().size() <= (is_truncated ? longest_truncated_token : 0);
  }
}

/// True if every line after the first is a record with the key, so that the first is a broken one.
bool records_follow(std::string_view head, std::string_view key, bool is_truncated) {
  if (is_truncated) head = head.substr(0, head.rfind('\n'));
  const bool opens_record = text::take_line(head).starts_with('{');
  int records = 0;
  while (!head.empty()) {
    const std::string_view line = text::trim(text::take_line(head));
    if (line.empty()) continue;
    if (!line.starts_with('{') || !line.ends_with('}') || !text::has_json_key(line, key)) return false;
    ++records;
  }
  return records >= (opens_record ? 1 : 2);
}

/// True if the first line is a complete record and the second starts another, whatever their keys.
bool starts_with_records(std::string_view head) {
  const std::string_view first = text::take_line(head);
  head = text::trim_left(head);
  return first.starts_with("{\"") && head.starts_with("{\"") && text::trim(first).ends_with('}') &&
         is_well_formed_json(first, false);
}

}  // namespace

std::string_view trimmed_head(std::string_view head) {
  return text::trim_left(head.substr(0, text::character_start(head, head_bytes)));
}

bool is_json(std::string_view head, std::string_view name, std::string_view key) {
  const bool is_truncated = head.size() >= head_bytes;
  head = trimmed_head(head);
  const bool named_json = is_named_json_lines(name) || extension(name) == "json";
  if ((named_json && text::has_json_key(head, key)) || records_follow(head, key, is_truncated)) return true;
  if (starts_with_records(head)) return true;
  if (!head.starts_with('{') && !head.starts_with('[')) return false;
  std::string_view inside = head;
  const bool in_array = consume(inside, "[");
  const bool in_object = consume(inside, "{");
  if (!in_object) consume(inside, "[");
  const bool opens_text = inside.starts_with('"');
  if ((in_object || opens_text) && named_json) return true;
  // Prose that starts by quoting a record goes on after it on the same line.
  const std::string_view line = text::trim(head.substr(0, head.find('\n')));
  const size_t closer = line.rfind(in_array ? ']' : '}');
  const bool prose_follows =
      closer != npos && closer + 2 < line.size() && line[closer + 1] == ' ' && line.find('"', closer) == npos;
  if (in_object && opens_text && text::has_json_key(head, key) && !prose_follows) return true;
  const bool is_empty = inside.starts_with(in_object ? '}' : ']');
  return (opens_text || is_empty) && is_well_formed_json(head, is_truncated);
}

bool is_binary(std::string_view head) {
  if (text::encoding_of(head) != "UTF-8") return false;
  if (head.starts_with("%PDF-")) return true;
  head = head.substr(0, 8192);
  const auto controls = static_cast<size_t>(std::count_if(head.begin(), head.end(), [](char byte) {
    // Terminal logs have bells, backspaces and escapes, and old DOS files end in 0x1A.
    return text::is_ascii(byte) && byte < ' ' && (byte < '\a' || byte > '\r') && byte != 0x1A && byte != 0x1B;
  }));
  const bool has_zero = head.find('\0') != npos;
  // The decoder refuses UTF-16 without a byte-order mark, which must not be skipped as binary instead.
  if (text::find_leading_zero(head) != npos && head.find(std::string_view("\0\0", 2)) == npos)
    return 50 * (controls - static_cast<size_t>(std::ranges::count(head, '\0'))) > head.size();
  const bool is_utf8 = text::valid_utf8_prefix(head) + 3 >= head.size();
  if (is_utf8) return has_zero && 50 * controls > head.size();
  return has_zero || 50 * controls > head.size();
}

void refuse_placeholder(std::string_view head, std::string_view name) {
  head = text::trim_left(head);
  if (head.find("\noid ") == head.find('\n')) io::refuse_lfs_pointer(head, name);
  if (fetch::is_web_page(head) &&
      (is_named_data(name) || (is_named_compressed(name) && extension(name).empty()))) {
    throw bad_input(name,
                    ": this is a web page, not the data that its name promises; download it again, or set "
                    "`format` to \"text\"");
  }
}

void refuse_misnamed_text(std::string_view head, std::string_view name, bool decompressed) {
  head = text::trim(head);
  // A browser may have unpacked a download and kept its name, but then the contents are what the rest says.
  const bool unpacked_xml = is_named_compressed(name) && !decompressed && extension(name) == "xml";
  const bool opens_json = head.starts_with('{') || head.starts_with('[') || head.starts_with('"');
  const bool no_json = is_named_json_lines(name) || (is_named_records(name) && !opens_json);
  if (!is_named_container(name) && !unpacked_xml && (head.empty() || !no_json)) return;
  const std::string_view line = text::trim(text::take_line(head));
  throw bad_input(name, ": this is not the data that its name promises, but ",
                  line.empty()
                      ? "empty"
                      : concat("text that starts `", line.substr(0, text::character_start(line, 60)), "`"),
                  "; get it again, or set `format` to \"text\"");
}

}  // namespace m3d::documents
