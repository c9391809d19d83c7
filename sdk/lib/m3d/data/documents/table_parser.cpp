// Tables: each row is a document.
#include <m3d/data/documents/parser.hpp>
#include <m3d/data/documents/table.hpp>
#include <m3d/support/text/ascii.hpp>

namespace m3d::documents {
namespace {

class TableParser final : public Parser {
 public:
  TableParser(Stream& stream, const FormatPlugin& plugin, const ReadOptions& options)
      : table_(*options.formats, plugin, stream, options.key),
        key_(options.key),
        text_(table_.require(key_)),
        id_(table_.find("id")),
        title_(table_.find("title")) {
    table_.select({text_, id_.value_or(text_), title_.value_or(text_)});
  }

  bool next(Record& record, Counts& counts) override {
    counts.used_key = true;
    while (table_.next()) {
      Document& document = record.document = {};
      document.line = table_.place();
      if (id_ && id_ != text_) document.id = std::move(table_.cells(*id_)[0].text);
      if (title_ && title_ != text_) document.title = std::move(table_.cells(*title_)[0].text);
      read_text(table_.cells(text_), document);
      if (!text::is_blank(document.text)) return true;
      ++counts.empty;
    }
    return false;
  }

 private:
  void read_text(std::vector<Cell>& cells, Document& document) const {
    document.sentence_per_line = cells[0].form == M3D_CELL_LIST;
    for (size_t i = document.sentence_per_line ? 1 : 0; i < cells.size(); ++i) {
      if (cells[i].form != M3D_CELL_TEXT && cells[i].form != M3D_CELL_NULL)
        throw table_.error(concat("the value of \"", key_, "\" is not a string or a list of strings"));
      if (document.sentence_per_line) {
        append_sentence(std::move(cells[i].text), document);
      } else {
        document.text = std::move(cells[i].text);
      }
    }
  }

  Table table_;
  std::string key_;
  uint32_t text_;
  std::optional<uint32_t> id_;
  std::optional<uint32_t> title_;
};

}  // namespace

std::unique_ptr<Parser> table_parser(Stream& stream, const FormatPlugin& plugin, const ReadOptions& options) {
  return std::make_unique<TableParser>(stream, plugin, options);
}

}  // namespace m3d::documents
