// Checks the quotes of CSV. Arrow's parser drops a misplaced quote, and lets an unclosed one swallow the rows
// after it, both without an error.
#pragma once

#include <string_view>
#include <vector>

namespace m3d::tables {

/// How the first row of some text uses quotes, if they quote cells.
struct Quotes {
  std::size_t row_bytes = 0;        ///< With its newline. The whole text, if the row does not end.
  bool ended = false;               ///< The row has its newline.
  bool unclosed = false;            ///< The text ends inside a quoted cell.
  bool overrun = false;             ///< A cell goes on after its closing quote.
  bool stray = false;               ///< A cell that is not quoted holds a quote.
  bool doubled = false;             ///< A quoted cell holds a quote, written twice.
  std::vector<std::size_t> spaces;  ///< Those between a delimiter and an opening quote.
};

/// If `spaced`, a space may stand between a delimiter and a quoted cell.
Quotes scan_row(std::string_view text, char delimiter, bool spaced = false);

/// For tab-separated text: true if its quotes enclose cells, as those of spreadsheets and pandas do, and
/// false if they are ordinary characters, as in GLUE's files. `whole` says that nothing follows `text`.
bool quotes_cells(std::string_view text, std::size_t columns, bool whole);

}  // namespace m3d::tables
