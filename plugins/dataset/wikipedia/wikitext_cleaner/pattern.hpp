// Patterns, which say how a template's arguments become words: "{1} {2:month|2}[ {3}]".
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace m3d::wikitext {

/// The arguments of one call, as views into it.
class Arguments {
 public:
  /// `name` is argument 0. `text` holds the others, with "|" between them; those inside links do not count.
  Arguments(std::string_view name, std::string_view text);

  /// The value with this name or number, trimmed; empty if there is none.
  std::string_view operator[](std::string_view name) const;
  /// Appends the unnamed values from number `first` on that are not empty.
  void join(size_t first, std::string_view separator, std::string& out) const;

 private:
  std::vector<std::string_view> unnamed_;
  std::vector<std::pair<std::string_view, std::string_view>> named_;
};

/// Lists that translate an argument, such as the months' names by their numbers.
class WordLists {
 public:
  void set(const std::string& language, const std::string& list, const std::string& key, std::string word);
  /// True if some language has this list.
  bool has(const std::string& list) const { return words_.contains(list); }
  /// The word for `key` in the list of `language`, else in that of all languages, else null.
  const std::string* find(std::string_view language, std::string_view list, std::string_view key) const;

 private:
  template <class Value>
  using ByName = std::map<std::string, Value, std::less<>>;
  ByName<ByName<ByName<std::string>>> words_;  ///< By list, key and language.
};

/// In place of a language: every language.
inline constexpr std::string_view all_languages = "all";

class Pattern {
 public:
  /// Bounds the work for each byte of a call, and the depth of optional parts.
  static constexpr size_t max_bytes = 256;

  /// What a pattern is filled from.
  struct Call {
    const Arguments& arguments;
    const WordLists& lists;
    std::string_view language;
  };

  /// Throws bad input, with the cause but no place, if `text` is no pattern or names a list not in `lists`.
  Pattern(std::string_view text, const WordLists& lists);

  /// True if it stands for no words, whatever the arguments.
  bool empty() const { return parts_.empty(); }
  /// Appends the words, and returns how many fields were filled. If a field that is not optional has no
  /// value, the pattern does not fit, and `out` is unchanged.
  std::optional<int> fill(const Call& call, std::string& out) const { return fill(parts_, call, out); }

 private:
  /// One of the alternatives of a field.
  struct Source {
    enum class Kind { argument, equal, joined, quoted } kind = Kind::argument;
    std::string name;
    std::string text;  ///< By kind: the filter, the value to equal, the separator, or the text itself.
  };
  /// Text, then a field or an optional group, if any.
  struct Part {
    std::string text;
    std::vector<Source> field;
    bool hidden = false;  ///< The field must have a value, which is not shown.
    std::vector<Part> group;
  };

  static std::vector<Part> parse_parts(std::string_view& rest, const WordLists& lists);
  static void parse_field(std::string_view text, const WordLists& lists, Part& part);
  static Source parse_source(std::string_view text, const WordLists& lists);
  static std::optional<int> fill(const std::vector<Part>& parts, const Call& call, std::string& out);
  static void append_value(const Source& source, const Call& call, std::string& out);

  std::vector<Part> parts_;
};

}  // namespace m3d::wikitext
