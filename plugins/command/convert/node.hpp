// Values as the source tools' files hold them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace m3d::convert {

struct Node {
  enum class Form : uint8_t { null, scalar, list, table };

  Form form = Form::null;
  std::string text;     ///< A scalar, as written.
  bool quoted = false;  ///< It is printed as a string, whatever it looks like.
  std::vector<Node> children;
  std::string key;  ///< Its name in the table that holds it.
  int line = 0;

  static Node of_text(std::string text) { return {Form::scalar, std::move(text), true}; }
  static Node of_flag(bool value) { return {Form::scalar, value ? "true" : "false"}; }
  static Node of_number(double value);
  static Node of_list(std::vector<Node> elements) { return {Form::list, "", false, std::move(elements)}; }

  /// Appends to a table.
  void add(std::string name, Node value) { children.emplace_back(std::move(value)).key = std::move(name); }
  /// A table's last entry of this name, or a null node.
  const Node& operator[](std::string_view name) const;
  explicit operator bool() const { return form != Form::null; }

  /// These go by the text alone, since PyYAML makes users quote numbers such as 1e-4.
  std::optional<double> number() const;
  std::optional<bool> flag() const;
  /// True for 1e9 and 1000000000, and for True and true.
  bool same(const Node& other) const;
  /// For a message: on one line, and truncated if it is long.
  std::string brief() const;
};

/// Reads YAML, or JSON with or without comments, with aliases and merge keys expanded. `name` is for
/// messages.
Node parse_yaml(std::string_view text, const std::string& name);

/// The pieces of `text` between any of the `separators`, without the empty ones.
std::vector<std::string> split(std::string_view text, std::string_view separators = " \t\n\r");

/// `; did you mean "x"?` for the candidate that `word` is likely a misspelling of, or nothing.
std::string suggestion(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace m3d::convert
