#include <charconv>
#include <m3d/data/documents/document.hpp>
#include <m3d/data/documents/json_scanner.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/utf8.hpp>

namespace m3d::documents {
namespace {

constexpr text::ByteSet string_stops = text::ByteSet("\"\\").with_controls();
constexpr text::ByteSet literal_stops = text::ByteSet(" ,:[]{}\"").with_controls();
constexpr text::ByteSet digits("0123456789");
constexpr std::string_view words = "true false null NaN Infinity -Infinity";

bool is_number(std::string_view literal) {
  const auto accept = [&](std::string_view choices) {
    const bool found = !literal.empty() && choices.find(literal.front()) != std::string_view::npos;
    if (found) literal.remove_prefix(1);
    return found;
  };
  const auto accept_digits = [&] {
    const size_t count = digits.skip(literal);
    literal.remove_prefix(count);
    return count > 0;
  };
  accept("-");
  if (!accept("0") && !accept_digits()) return false;
  if (accept(".") && !accept_digits()) return false;
  if (accept("eE")) {
    accept("+-");
    if (!accept_digits()) return false;
  }
  return literal.empty();
}

}  // namespace

int64_t JsonScanner::start_record() {
  if (stream_.skip_space()) record_line_ = stream_.place().line;
  record_offset_ = stream_.offset();
  return record_line_;
}

bool JsonScanner::accept(char token) {
  if (peek() != token) return false;
  stream_.skip(1);
  return true;
}

void JsonScanner::read_string(std::string* value) {
  stream_.skip(1);
  while (true) {
    const std::string_view ahead = stream_.peek();
    if (ahead.empty()) throw broken("the file ends inside a string");
    const size_t stop = string_stops.find(ahead);
    stream_.skip(stop);
    check_size();
    if (value != nullptr) value->append(ahead, 0, stop);
    if (stop == ahead.size()) continue;
    if (ahead[stop] == '"') return stream_.skip(1);
    if (ahead[stop] == '\n') throw broken("the line ends inside a string");
    if (ahead[stop] != '\\') throw broken("a string holds a tab or control character that is not escaped");
    read_escape(value);
  }
}

void JsonScanner::read_escape(std::string* value) {
  constexpr std::string_view letters = "\"\\/bfnrt";
  constexpr std::string_view meanings = "\"\\/\b\f\n\r\t";
  const std::string_view ahead = stream_.peek(2);
  if (!ahead.starts_with("\\u")) {
    const size_t index = ahead.size() < 2 ? std::string_view::npos : letters.find(ahead[1]);
    if (index == std::string_view::npos) throw broken("a backslash starts no valid escape");
    if (value != nullptr) *value += meanings[index];
    return stream_.skip(2);
  }
  char32_t code = read_code_unit();
  if (value == nullptr) return;
  if (code >= 0xD800 && code < 0xDC00 && stream_.peek(2).starts_with("\\u")) {
    const char32_t low = read_code_unit();
    if (low >= 0xDC00 && low < 0xE000) code = text::join_surrogates(code, low);
  }
  if (text::is_surrogate(code)) throw broken("a \\u escape is half of a surrogate pair");
  text::append_utf8(*value, code);
}

char32_t JsonScanner::read_code_unit() {
  const std::string_view hex = stream_.peek(6).substr(2, 4);
  uint32_t unit = 0;
  if (std::from_chars(hex.data(), hex.data() + hex.size(), unit, 16).ptr - hex.data() != 4) {
    throw broken("\\u needs four hexadecimal digits");
  }
  stream_.skip(6);
  return unit;
}

std::string JsonScanner::read_literal() {
  stream_.skip_space();
  size_t end = literal_stops.find(stream_.view());
  while (end == stream_.view().size() && stream_.more()) {
    if (end > max_record_bytes) throw stream_.record_too_large(record_line_);
    end = literal_stops.find(stream_.view(), end);
  }
  std::string literal(stream_.view().substr(0, end));
  if (!is_number(literal) && !text::is_among<words>(literal)) throw expected("a value");
  stream_.skip(end);
  return literal;
}

void JsonScanner::skip_value(int depth) {
  check_size();
  const char first = peek();
  if ((first == '{' || first == '[') && depth >= max_record_depth) {
    throw stream_.error(record_line_, "the record is nested deeper than the limit of ", max_record_depth,
                        " levels");
  }
  if (first == '{') {
    read_object([&](const std::string& /*name*/) { skip_value(depth + 1); });
  } else if (first == '[') {
    read_array([&] { skip_value(depth + 1); });
  } else if (first == '"') {
    read_string(nullptr);
  } else {
    read_literal();
  }
}

void JsonScanner::check_size() {
  if (stream_.offset() - record_offset_ > max_record_bytes) throw stream_.record_too_large(record_line_);
}

Error JsonScanner::expected(std::string_view wanted) {
  if (!stream_.skip_space()) return broken(concat("expected ", wanted, ", but the file ends"));
  std::string_view found = stream_.peek(16);
  found = found.substr(0, text::character_start(found, 16));
  found = found.substr(0, text::ByteSet("").with_controls().find(found));
  return broken(concat("expected ", wanted, ", but found ",
                       found.empty() ? "a control character" : concat("`", found, "`")));
}

Error JsonScanner::broken(std::string_view cause) {
  const text::Place place = stream_.place();
  return stream_.error(record_line_, "broken JSON: ", cause, " (",
                       place.line == record_line_ ? "" : concat("line ", place.line, ", "), "column ",
                       place.column, ")");
}

}  // namespace m3d::documents
