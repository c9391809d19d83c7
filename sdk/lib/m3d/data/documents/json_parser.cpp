// JSON: records one after another, on a line each or not, and arrays of records.
#include <m3d/data/documents/json_scanner.hpp>
#include <m3d/data/documents/parser.hpp>
#include <m3d/support/text/ascii.hpp>

namespace m3d::documents {
namespace {

class JsonParser final : public Parser {
 public:
  JsonParser(TextStream& stream, std::string key, bool named)
      : stream_(stream), scanner_(stream), key_(std::move(key)), may_skip_file_(!named) {}

  bool next(Record& record, Counts& counts) override {
    while (find_record()) {
      Document& document = record.document = {};
      document.line = scanner_.start_record();
      if (!read_record(document)) {
        if (!may_skip_file_ || stream_.place().line == document.line) throw missing_key(document.line);
        counts.other_json_files.add(stream_.name());
        return false;
      }
      may_skip_file_ = false;
      counts.used_key |= used_key_;
      if (!text::is_blank(document.text)) return true;
      ++counts.empty;
    }
    return false;
  }

 private:
  /// Moves past the brackets and commas before a record. False at the end.
  bool find_record() {
    if (in_array_) {
      if (scanner_.accept(',')) return true;
      if (!scanner_.accept(']')) throw scanner_.expected("\",\" or \"]\" after this record");
      in_array_ = false;
    }
    while (scanner_.accept('[')) {
      in_array_ = !scanner_.accept(']');
      if (in_array_) return true;
    }
    return stream_.skip_space();
  }

  /// False if it lacks the key.
  bool read_record(Document& document) {
    const char first = scanner_.peek();
    if (first == '"' || (first == '[' && in_array_)) {
      read_text(document);
      return true;
    }
    if (first != '{') throw scanner_.expected("a record such as {\"text\": \"...\"}");
    bool found = false;
    bool has_revision = false;
    std::string url;
    other_keys_.clear();
    scanner_.read_object([&](const std::string& name) {
      if (name == key_) {
        found = used_key_ = true;
        return read_text(document);
      }
      if (!found && other_keys_.size() < 200) note_key(name);
      has_revision = has_revision || name == "revid";
      if (name == "id") return read_label(document.id);
      if (name == "title") return read_label(document.title);
      if (name == "url") return read_label(url);
      scanner_.skip_value(1);
    });
    // Records with a revision and a page's URL come from a wiki, and their text is escaped for HTML.
    if (has_revision && url.find("?curid=") != std::string::npos)
      document.text = unescape_html(document.text);
    return found;
  }

  void read_text(Document& document) {
    document.text.clear();
    document.sentence_per_line = scanner_.peek() == '[';
    if (document.sentence_per_line) {
      scanner_.read_array([&] { read_sentence(document); });
    } else if (scanner_.peek() == '"') {
      scanner_.read_string(&document.text);
    } else if (scanner_.peek() == '{' || scanner_.read_literal() != "null") {
      throw not_text(document.line);
    }
  }

  void read_sentence(Document& document) {
    if (scanner_.peek() != '"') {
      scanner_.skip_value(2);
      throw not_text(document.line);
    }
    std::string sentence;
    scanner_.read_string(&sentence);
    append_sentence(std::move(sentence), document);
  }

  /// A string or a number. Anything else leaves the label empty.
  void read_label(std::string& label) {
    label.clear();
    const char first = scanner_.peek();
    if (first == '"') {
      scanner_.read_string(&label);
    } else if (first == '-' || text::is_digit(first)) {
      label = scanner_.read_literal();
    } else {
      scanner_.skip_value(1);
    }
  }

  void note_key(std::string_view name) {
    other_keys_.append(other_keys_.empty() ? "\"" : ", \"").append(name.substr(0, 100)).append("\"");
  }

  Error not_text(int64_t line) const {
    return stream_.error(line, "the value of \"", key_, "\" is not a string or a list of strings");
  }

  Error missing_key(int64_t line) const {
    return stream_.error(line, "the record has no key \"", key_, "\"",
                         other_keys_.empty() ? "" : concat(", only ", other_keys_),
                         "; set `key` to the one that holds the text, or `format` to \"text\" to read the ",
                         "file as it is");
  }

  TextStream& stream_;
  JsonScanner scanner_;
  std::string key_;
  std::string other_keys_;  ///< Of the current record, for the message if it lacks the key.
  bool may_skip_file_;
  bool in_array_ = false;
  bool used_key_ = false;
};

}  // namespace

std::unique_ptr<Parser> json_parser(TextStream& stream, std::string key, bool named) {
  return std::make_unique<JsonParser>(stream, std::move(key), named);
}

}  // namespace m3d::documents
