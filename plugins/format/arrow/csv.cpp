// CSV and TSV, as programs and spreadsheets save them. Arrow parses the cells, a row at a time: its own
// reader starts threads, and cannot say on which line a row is.
#include <arrow/csv/parser.h>

#include <algorithm>
#include <m3d/data/documents/document.hpp>
#include <m3d/format.hpp>
#include <m3d/support/text/ascii.hpp>
#include <optional>
#include <string_view>
#include <vector>

#include "pool.hpp"

namespace m3d::tables {
namespace {

/// The size of a read, and how far ahead the delimiter and the use of quotes are judged.
constexpr std::size_t csv_block_bytes = std::size_t{1} << 20;
/// The most rows of titles and notes above the header.
constexpr int most_title_rows = 32;

using Cells = std::vector<std::string>;

/// How the first row of some text uses quotes, if they quote cells. Arrow's parser drops a misplaced quote,
/// and lets an unclosed one swallow the rows after it, both without an error.
struct Quotes {
  std::size_t row_bytes = 0;        ///< With its newline. The whole text, if the row does not end.
  bool ended = false;               ///< The row has its newline.
  bool unclosed = false;            ///< The text ends inside a quoted cell.
  bool overrun = false;             ///< A cell goes on after its closing quote.
  bool stray = false;               ///< A cell that is not quoted holds a quote.
  bool doubled = false;             ///< A quoted cell holds a quote, written twice.
  std::vector<std::size_t> spaces;  ///< Those between a delimiter and an opening quote.
};

/// True if each line of a row has all the columns by itself, so that its quotes only seem to join them.
bool lines_are_rows(std::string_view row, std::size_t columns) {
  int lines = 0;
  for (; !row.empty(); ++lines) {
    if (static_cast<std::size_t>(std::ranges::count(text::take_line(row), '\t')) + 1 != columns) return false;
  }
  return lines > 1 && columns > 1;
}

/// If `spaced`, a space may stand between a delimiter and a quoted cell.
Quotes scan_row(std::string_view text, char delimiter, bool spaced = false) {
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

/// For tab-separated text: true if its quotes enclose cells, as those of spreadsheets and pandas do, and
/// false if they are ordinary characters, as in GLUE's files. `whole` says that nothing follows `text`.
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

std::size_t filled(const Cells& cells) {
  return std::ranges::count_if(cells, [](const std::string& cell) { return !text::is_blank(cell); });
}

/// The number of cells up to the last that is not blank.
std::size_t width(const Cells& cells) {
  std::size_t count = cells.size();
  while (count > 0 && text::is_blank(cells[count - 1])) --count;
  return count;
}

/// Overwrites `cells` with those of one row, whose cells may be quoted if it has `quotes`. If `spaced`, a
/// space after a delimiter is dropped. False if Arrow cannot parse it.
bool split_row(std::string_view row, char delimiter, const std::optional<Quotes>& quotes, bool spaced,
               Cells& cells) {
  std::string tight;
  if (quotes && !quotes->spaces.empty()) {
    std::size_t from = 0;
    for (const std::size_t space : quotes->spaces) {
      tight += row.substr(from, space - from);
      from = space + 1;
    }
    row = tight += row.substr(from);
  }
  arrow::csv::ParseOptions options;
  options.delimiter = delimiter;
  options.quoting = quotes.has_value();
  arrow::csv::BlockParser parser(malloc_pool(), std::move(options), -1, -1, 1);
  uint32_t used = 0;
  std::size_t count = 0;
  const auto take = [&](const uint8_t* data, uint32_t size, bool quoted, bool /*missing*/) {
    if (count == cells.size()) cells.emplace_back();
    const std::string_view cell(reinterpret_cast<const char*>(data), size);
    cells[count] = cell.substr(spaced && !quoted && count > 0 && cell.starts_with(' ') ? 1 : 0);
    ++count;
    return arrow::Status::OK();
  };
  const bool parsed = text::is_blank(row) || (parser.ParseFinal(row, &used).ok() && parser.num_rows() == 1 &&
                                              parser.VisitLastRow(take).ok());
  cells.resize(count);
  return parsed;
}

struct Header {
  char delimiter = ',';
  Cells names;
  std::size_t end = 0;  ///< Where the rows start.
  bool has_key = false;
  bool spaced = false;  ///< It was typed with a space after each delimiter.
};

bool is_spaced(std::string_view row, char delimiter) {
  const std::size_t first = row.find(delimiter);
  for (std::size_t at = first; at != text::npos; at = row.find(delimiter, at + 1)) {
    if (!row.substr(at + 1).starts_with(' ')) return false;
  }
  return first != text::npos;
}

/// The first row that has the key and does not go on from rows as wide, among which the key is more likely a
/// value. The rows above it are titles. Failing that, the first of the widest rows, for the message.
Header find_header(std::string_view text, char delimiter, bool quoting, std::string_view key) {
  Header best{.delimiter = delimiter};
  Cells cells;
  std::size_t above = 0;  // The filled cells of the row before.
  for (std::size_t end = 0, rows = 0; end < text.size() && rows <= most_title_rows; above = filled(cells)) {
    const std::string_view rest = text.substr(end);
    const std::string_view line = rest.substr(0, std::min(rest.find('\n'), rest.size()) + 1);
    const bool spaced = delimiter != '\t' && is_spaced(line, delimiter);
    std::optional<Quotes> quotes = scan_row(rest, delimiter, spaced);
    if (!quoting || quotes->unclosed || quotes->overrun) quotes.reset();
    const std::string_view row = quotes ? rest.substr(0, quotes->row_bytes) : line;
    end += row.size();
    if (!split_row(row, delimiter, quotes, spaced, cells) || filled(cells) == 0) continue;
    ++rows;
    const bool has_key =
        std::ranges::any_of(cells, [&](const std::string& cell) { return same_column(cell, key); });
    const bool wider = filled(cells) > filled(best.names);
    if (best.has_key) return has_key && wider ? Header{delimiter, cells, end, true, spaced} : best;
    const bool found = has_key && !key.empty() && (wider || above == 0 || filled(best.names) == 1);
    if (found || wider) best = {delimiter, cells, end, found, spaced};
    // A spreadsheet pads a title with empty cells, and the title may be the key's very word.
    if (found && width(cells) == cells.size()) return best;
  }
  return best;
}

/// `usual` has the more usual delimiter. Prose below a header has other delimiters, and may have the key too.
bool is_likelier(const Header& other, const Header& usual) {
  if (other.has_key != usual.has_key) return other.has_key;
  if (other.has_key && other.end < usual.end) return true;
  return usual.names.size() < 2 && other.names.size() > usual.names.size() &&
         (!other.has_key || other.end == usual.end);
}

class Delimited {
 public:
  /// The first of `delimiters` is the usual one. With no `quoting`, the first quotes in the rows decide.
  Delimited(const Input& input, std::string_view delimiters, std::optional<bool> quoting)
      : input_(input), quoting_(quoting) {
    read_more();
    for (const char delimiter : delimiters) {
      Header other = find_header(buffer_, delimiter, quoting.value_or(true), input.key());
      if (is_likelier(other, header_)) header_ = std::move(other);
    }
    if (!quoting_ && header_.delimiter != '\t') quoting_ = true;
    take(header_.end);
  }

  Cells columns() const { return header_.names; }

  int64_t next(const Row& row) {
    for (int64_t line = line_; read_row(); line = line_) {
      // Joined files repeat the header.
      if (filled(cells_) == 0 || (cells_.size() > 1 && cells_ == header_.names)) continue;
      if (cells_.size() < width(header_.names) || width(cells_) > header_.names.size()) {
        throw input_.error(line, "the row has ", cells_.size(), cells_.size() == 1 ? " cell" : " cells",
                           ", but the header has ", header_.names.size(),
                           "; a cell that holds a line break or ",
                           header_.delimiter == '\t' ? "a tab" : concat("\"", header_.delimiter, "\""),
                           " must be in quotes");
      }
      for (uint32_t i = 0; i < std::min(cells_.size(), header_.names.size()); ++i) row.text(i, cells_[i]);
      return line;
    }
    return 0;
  }

 private:
  std::string_view ahead() const { return std::string_view(buffer_).substr(start_); }

  /// Doubles a long row's share of the buffer, which keeps the time to scan it linear.
  void read_more() {
    buffer_.erase(0, std::exchange(start_, 0));
    if (buffer_.size() > documents::max_record_bytes) {
      throw input_.error(line_, "the row that starts here is larger than the limit of ",
                         documents::max_record_bytes >> 20, " MiB; is a closing quote missing?");
    }
    const std::size_t before = buffer_.size();
    const std::size_t count = std::clamp(before, csv_block_bytes, documents::max_record_bytes / 4);
    input_.read(buffer_, count);
    ended_ = buffer_.size() < before + count;
  }

  std::string_view take(std::size_t bytes) {
    const std::string_view taken = ahead().substr(0, bytes);
    start_ += taken.size();
    line_ += std::ranges::count(taken, '\n');
    return taken;
  }

  /// The size of the next line, with its newline.
  std::size_t line_bytes() {
    while (!ended_ && ahead().find('\n') == text::npos) read_more();
    return std::min(ahead().find('\n'), ahead().size()) + 1;
  }

  /// Those of the next row, which must be well placed.
  Quotes checked_quotes() {
    const auto scan = [&] { return scan_row(ahead(), header_.delimiter, header_.spaced); };
    Quotes quotes = scan();
    for (; !quotes.ended && !ended_; quotes = scan()) read_more();
    if (!quotes.unclosed && !quotes.overrun) return quotes;
    throw input_.error(
        line_,
        quotes.unclosed ? "a quoted cell of this row is never closed; the file is truncated, or a "
                        : "a quoted cell of this row goes on after its closing quote; a ",
        "quote inside it must be written twice",
        header_.delimiter == '\t' ? ". If no cell is quoted, set `format` to \"plain_tsv\"" : "");
  }

  /// Fills `cells_`. False at the end.
  bool read_row() {
    line_bytes();
    if (ahead().starts_with("\xEF\xBB\xBF")) take(3);
    if (ahead().empty()) return false;
    if (!quoting_ && ahead().substr(0, ahead().find('\n')).find('"') != text::npos) {
      if (!ended_) read_more();
      quoting_ = quotes_cells(ahead(), header_.names.size(), ended_);
    }
    const std::optional<Quotes> quotes =
        quoting_.value_or(false) ? std::optional(checked_quotes()) : std::nullopt;
    const int64_t line = line_;
    const std::string_view row = take(quotes ? quotes->row_bytes : line_bytes());
    if (split_row(row, header_.delimiter, quotes, header_.spaced, cells_)) return true;
    throw input_.error(line, "Apache Arrow cannot parse this row");
  }

  Input input_;
  std::optional<bool> quoting_;
  Header header_;
  std::string buffer_;
  std::size_t start_ = 0;  ///< Of the next row in the buffer.
  int64_t line_ = 1;       ///< Of the next row.
  bool ended_ = false;     ///< The buffer holds the end of the file.
  Cells cells_;
};

struct Csv : Delimited {
  explicit Csv(const Input& input) : Delimited(input, ",;\t|", true) {}
};
struct Tsv : Delimited {
  explicit Tsv(const Input& input) : Delimited(input, "\t,;|", std::nullopt) {}
};
struct PlainTsv : Delimited {
  explicit PlainTsv(const Input& input) : Delimited(input, "\t", false) {}
};

}  // namespace

M3D_FORMAT("csv", Csv);
M3D_FORMAT("tsv", Tsv);
M3D_FORMAT("plain_tsv", PlainTsv);

}  // namespace m3d::tables
