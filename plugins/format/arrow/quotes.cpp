#include "quotes.hpp"

#include <algorithm>
#include <m3d/support/text/ascii.hpp>

namespace m3d::tables {
namespace {

/// True if each line of a row has all the columns by itself, so that its quotes only seem to join them.
bool lines_are_rows(std::string_view row, std::size_t columns) {
  int lines = 0;
  for (; !row.empty(); ++lines) {
    if (static_cast<std::size_t>(std::ranges::count(text::take_line(row), '\t')) + 1 != columns) return false;
  }
  return lines > 1 && columns > 1;
}

}  // namespace

Quotes scan_row(std::string_view text, char delimiter, bool spaced) {
  Quotes found{.row_bytes = text.size()};
  std::size_t line_end = text.find('\n');
  for (std::size_t at = 0; (at = text.substr(0, line_end).find('"', at)) != text::npos; ++at) {
    if (spaced && at > 1 && text[at - 1] == ' ' && text[at - 2] == delimiter) {
      found.spaces.push_back(at - 1);
    } else if (at > 0 && text[at - 1] != delimiter) {
      found.stray = true;
      continue;
    }
    for (at = text.find('"', at + 1); at != text::npos && text.substr(at, 2) == "\"\"";
         at = text.find('"', at + 2)) {
      found.doubled = true;
    }
    found.unclosed = at == text::npos;
    if (found.unclosed) return found;
    found.overrun |= at + 1 < text.size() && text[at + 1] != delimiter && text[at + 1] != '\n';
    if (at > line_end) line_end = text.find('\n', at);
  }
  found.ended = line_end != text::npos;
  if (found.ended) found.row_bytes = line_end + 1;
  return found;
}

bool quotes_cells(std::string_view text, std::size_t columns, bool whole) {
  bool literal = false;
  while (!text.empty()) {
    const Quotes row = scan_row(text, '\t');
    if (!row.ended && !whole) break;
    const bool broken = row.unclosed || row.overrun || row.stray;
    if (row.doubled && !broken && !literal) return true;
    literal |= broken || lines_are_rows(text.substr(0, row.row_bytes), columns);
    text.remove_prefix(row.row_bytes);
  }
  return !literal;
}

}  // namespace m3d::tables
