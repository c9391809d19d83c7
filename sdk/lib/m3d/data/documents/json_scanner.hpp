// Reads JSON from a stream, token by token. nlohmann's parser does not serve here: it copies each value byte
// by byte, the skipped ones too, cannot give a record's line, and refuses the NaN and Infinity that Python
// writes.
#pragma once

#include <m3d/data/documents/stream.hpp>

namespace m3d::documents {

class JsonScanner {
 public:
  explicit JsonScanner(TextStream& stream) : stream_(stream) {}

  /// Starts a record at the next token, and returns its line. Errors cite it, and its size is limited.
  int64_t start_record();
  /// The first byte of the next token, or 0 at the end.
  char peek() { return stream_.skip_space() ? stream_.view().front() : '\0'; }
  /// Moves past `token` if it is next.
  bool accept(char token);

  /// Appends the value of the string that is next to `value`, unless that is null.
  void read_string(std::string* value);
  /// The number, `true`, `false` or `null` that is next, as written.
  std::string read_literal();
  /// Checks and moves past any value, which lies inside `depth` others.
  void skip_value(int depth);

  /// Calls `member(name)` for each member of the object that is next. It must move past the value.
  template <class Member>
  void read_object(const Member& member) {
    stream_.skip(1);
    if (accept('}')) return;
    std::string name;
    do {
      if (peek() != '"') throw expected("a key in double quotes");
      name.clear();
      read_string(&name);
      if (!accept(':')) throw expected("\":\"");
      member(name);
    } while (accept(','));
    if (!accept('}')) throw expected("\",\" or \"}\"");
  }

  /// Calls `element()` for each element of the array that is next. It must move past the value.
  template <class Element>
  void read_array(const Element& element) {
    stream_.skip(1);
    if (accept(']')) return;
    do {
      element();
    } while (accept(','));
    if (!accept(']')) throw expected("\",\" or \"]\"");
  }

  /// The error for something other than `wanted` coming next.
  Error expected(std::string_view wanted);

 private:
  Error broken(std::string_view cause);
  void check_size();
  void read_escape(std::string* value);
  char32_t read_code_unit();

  TextStream& stream_;
  int64_t record_line_ = 1;
  uint64_t record_offset_ = 0;
};

}  // namespace m3d::documents
