// Makes a document of each row that a format plugin gives.
#include <m3d/data/documents/parser.hpp>
#include <m3d/data/documents/table.hpp>
#include <m3d/support/text/ascii.hpp>

namespace m3d::documents {
namespace {

/// The columns that a document is made from.
struct DocumentColumns {
  std::string key;
  uint32_t text;
  std::optional<uint32_t> id;
  std::optional<uint32_t> title;

  void fill(TableRow& row, Record& record) const {
    record.skips = std::move(row.skips());
    if (std::ranges::any_of(record.skips, [](const Skip& skip) { return !skip.cause; })) {
      record.outcome = Record::Outcome::skipped;
      return;
    }
    Document& document = record.document;
    if (id && id != text) document.id = std::move(row.cells(*id)[0].text);
    if (title && title != text) document.title = std::move(row.cells(*title)[0].text);
    std::vector<Cell>& cells = row.cells(text);
    document.sentence_per_line = cells[0].form == M3D_CELL_LIST;
    for (size_t i = document.sentence_per_line ? 1 : 0; i < cells.size(); ++i) {
      if (cells[i].form != M3D_CELL_TEXT && cells[i].form != M3D_CELL_NULL)
        throw row.error(concat("the value of \"", key, "\" is not a string or a list of strings"));
      if (document.sentence_per_line) {
        append_sentence(std::move(cells[i].text), document);
      } else {
        document.text = std::move(cells[i].text);
      }
    }
    if (text::is_blank(document.text)) record.outcome = Record::Outcome::empty;
  }
};

class TableParser final : public Parser {
 public:
  TableParser(Stream& stream, const FormatPlugin& plugin, const ReadOptions& options)
      : table_(plugin, stream, options), uses_key_(plugin.text_column.empty()) {
    const std::string& key = uses_key_ ? options.key : plugin.text_column;
    columns_ = {key, table_.require(key), table_.find("id"), table_.find("title")};
    table_.select(
        {columns_.text, columns_.id.value_or(columns_.text), columns_.title.value_or(columns_.text)});
  }

  bool next(Record& record, Counts& counts) override {
    counts.used_key |= uses_key_;
    if (!table_.next(row_)) {
      if (table_.lacks_end()) ++counts.missing_ends;
      return false;
    }
    record.document.line = row_.place();
    if (!row_.is_deferred()) {
      columns_.fill(row_, record);
      return true;
    }
    record.deferred_bytes = row_.deferred_bytes();
    record.deferred = [columns = columns_, row = std::exchange(row_, {})](Record& later) mutable {
      row.complete();
      columns.fill(row, later);
    };
    return true;
  }

 private:
  Table table_;
  bool uses_key_;
  DocumentColumns columns_{};
  TableRow row_;
};

}  // namespace

std::unique_ptr<Parser> table_parser(Stream& stream, const FormatPlugin& plugin, const ReadOptions& options) {
  return std::make_unique<TableParser>(stream, plugin, options);
}

}  // namespace m3d::documents
