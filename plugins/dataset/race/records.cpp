// The two kinds of record. A passage has `questions`, `options` and `answers`, with an entry for each
// question. A row has one `question`, its `options` and its `answer`.
#include <m3d/data/documents/json_scanner.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/words.hpp>

#include "passages.hpp"

namespace m3d::race {
namespace {

using documents::JsonScanner;

/// A JSON value, as far as a record needs it.
struct Item {
  enum Kind : uint8_t { absent, text, list, other };

  Kind kind = absent;
  std::string value;  ///< A text, or how a message shows something else.
  std::vector<Item> items;
};

Item read_item(JsonScanner& scanner, int depth) {
  Item item;
  const char first = scanner.peek();
  if (first == '"') {
    item.kind = Item::text;
    scanner.read_string(&item.value);
  } else if (first == '[' && depth <= 2) {
    item = {Item::list, "a list"};
    scanner.read_array([&] { item.items.push_back(read_item(scanner, depth + 1)); });
  } else if (first == '[' || first == '{') {
    item = {Item::other, first == '[' ? "a list" : "an object"};
    scanner.skip_value(depth);
  } else {
    item.value = scanner.read_literal();
    if (item.value != "null") item.kind = Item::other;
  }
  return item;
}

class Record {
 public:
  Record(documents::TextStream& text, JsonScanner& scanner) : text_(text), line_(scanner.start_record()) {
    if (scanner.peek() != '{') throw scanner.expected("an object with an article and its questions");
    scanner.read_object([&](const std::string& key) {
      Item* item = member(key);
      if (item == nullptr) return scanner.skip_value(1);
      *item = read_item(scanner, 1);
    });
  }

  bool is_foreign() const { return article_.kind == Item::absent && options_.kind == Item::absent; }

  /// `before` is the file's previous record, by which a row's question is numbered.
  Passage passage(const Passage* before, std::size_t& row_number) const {
    Passage result{.id = id_.kind == Item::absent ? "" : id_.value};
    if (article_.kind != Item::text) throw text_.error(line_, wrong("\"article\"", article_, "text"));
    result.article = article_.value;
    if (questions_.kind == Item::absent) {
      const bool same = before != nullptr && before->id == result.id && before->article == result.article;
      row_number = same ? row_number + 1 : 1;
      result.questions.push_back(question(row_number, question_, options_, answer_));
      return result;
    }
    for (const auto& [key, item] :
         {std::pair{"\"questions\"", &questions_}, std::pair{"\"options\"", &options_},
          std::pair{"\"answers\"", &answers_}}) {
      if (item->kind != Item::list && item->kind != Item::absent)
        throw text_.error(line_, wrong(key, *item, "a list"));
    }
    const std::size_t count =
        std::max({questions_.items.size(), options_.items.size(), answers_.items.size()});
    const Item none;
    for (std::size_t i = 0; i < count; ++i) {
      const auto of = [&](const Item& list) { return i < list.items.size() ? &list.items[i] : &none; };
      result.questions.push_back(question(i + 1, *of(questions_), *of(options_), *of(answers_)));
    }
    return result;
  }

 private:
  Item* member(std::string_view key) {
    if (key == "id" || key == "example_id") return &id_;
    if (key == "article") return &article_;
    if (key == "question") return &question_;
    if (key == "questions") return &questions_;
    if (key == "options") return &options_;
    if (key == "answer") return &answer_;
    return key == "answers" ? &answers_ : nullptr;
  }

  static std::string wrong(std::string_view what, const Item& item, std::string_view wanted) {
    if (item.kind == Item::absent || (item.kind == Item::text && text::is_blank(item.value)))
      return concat(what, " is missing");
    const bool is_plain = item.value.size() <= 20 && std::ranges::all_of(item.value, [](char byte) {
                            return text::is_ascii(byte) && byte >= ' ';
                          });
    const std::string shown = item.kind == Item::text ? concat("\"", item.value, "\"") : item.value;
    return concat(what, " must be ", wanted, is_plain ? ", not " + shown : "");
  }

  Question question(std::size_t number, const Item& wording, const Item& options, const Item& answer) const {
    const auto error = [&](const std::string& cause) {
      return text_.error(line_, "question ", number, ": ", cause);
    };
    if (wording.kind != Item::text) throw error(wrong("the question", wording, "text"));
    if (options.kind != Item::list) throw error(wrong("the list of options", options, "a list"));
    if (options.items.size() != option_count)
      throw error(
          concat("it has ", m3d::counted(std::ssize(options.items), "option"), ", but needs ", option_count));
    Question result{.text = wording.value};
    for (int i = 0; i < option_count; ++i) {
      const Item& option = options.items[i];
      if (option.kind != Item::text)
        throw error(wrong(concat("option ", static_cast<char>('A' + i)), option, "text"));
      result.options.at(i) = option.value;
    }
    // A number is refused, since it may count from 0 or from 1.
    const std::string_view letter = text::trim(answer.value);
    result.answer = answer.kind == Item::text && letter.size() == 1 ? text::to_lower(letter[0]) - 'a' : -1;
    if (result.answer < 0 || result.answer >= option_count)
      throw error(wrong("the answer", answer, "A, B, C or D"));
    return result;
  }

  const documents::TextStream& text_;
  int64_t line_;
  Item id_, article_, question_, questions_, options_, answer_, answers_;
};

}  // namespace

bool parse_records(documents::TextStream& text, bool certain, std::vector<Passage>& passages) {
  JsonScanner scanner(text);
  if (!certain && scanner.peek() != '{' && scanner.peek() != '[') return false;
  const std::size_t first = passages.size();
  std::size_t row_number = 0;
  bool foreign = false;
  const auto read_record = [&] {
    const bool is_first = passages.size() == first;
    foreign = foreign || (is_first && !certain && scanner.peek() != '{');
    if (foreign) return scanner.skip_value(1);
    const Record record(text, scanner);
    foreign = is_first && !certain && record.is_foreign();
    if (!foreign) passages.push_back(record.passage(is_first ? nullptr : &passages.back(), row_number));
  };
  if (!text.skip_space()) throw bad_input(text.name(), ": the file is empty");
  while (!foreign && text.skip_space()) {
    if (scanner.peek() == '[') {
      scanner.read_array(read_record);
    } else {
      read_record();
    }
  }
  return !foreign;
}

}  // namespace m3d::race
