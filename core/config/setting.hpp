// The tree that holds a config or a manifest, with the place where each value was written.
#pragma once

#include <m3d/base.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace m3d::core {

struct ComponentSpec;
struct OptionSpec;

/// Where a value was written: a line of a file, or a flag of the command line.
struct Place {
  std::string source;
  uint32_t line = 0;
  std::string folder;  ///< What a path written here is relative to. Empty: the working directory.
  bool command_line = false;
  bool supplied = false;  ///< The user did not write it: `model.from` brought it, say.

  /// "train.toml:7".
  std::string str() const { return line > 0 ? source + ":" + std::to_string(line) : source; }
};

/// One value, as written or as resolved. The members mean what m3d_option's do.
struct Setting {
  m3d_form form = M3D_TABLE;
  std::string key;
  std::string path;
  Place place;
  bool given = false;
  int64_t integer = 0;
  double number = 0;
  std::string text;
  std::string written;
  std::vector<Setting> children;

  bool is_path = false;

  const ComponentSpec* component = nullptr;  ///< What a resolved table picks, if anything.
  std::vector<const OptionSpec*> deferred;   ///< Options that wait for their `default_from`.
  bool incomplete = false;                   ///< A value that it needs, at any depth, is missing or wrong.

  static Setting of_boolean(bool value) { return {.form = M3D_BOOLEAN, .integer = value ? 1 : 0}; }
  static Setting of_integer(int64_t value);
  static Setting of_number(double value) { return {.form = M3D_NUMBER, .number = value}; }
  static Setting of_text(const std::string& value) {
    return {.form = M3D_TEXT, .text = value, .written = value};
  }
  static Setting of(const m3d_attribute& attribute);

  /// The value at a dotted path below this table, or nullptr.
  const Setting* find(std::string_view dotted) const;
  Setting* find(std::string_view dotted);
  /// The entry with exactly this key, which may hold dots, or nullptr.
  const Setting* child(std::string_view name) const;
  /// Like find, for a value that the schema guarantees.
  const Setting& at(std::string_view dotted) const;
  Setting& at(std::string_view dotted);
  /// Adds or replaces an entry. A value with no place gets this table's.
  Setting& set(const std::string& name, Setting value);

  /// Every value below this one that is not a table or a list, by a path such as "run.loggers[0].type".
  std::map<std::string, const Setting*> leaves() const;

  /// `text`, in a form that means the same in any working directory. A path to nothing is a name.
  /// It is what may be stored and compared, so a URL is redacted.
  std::string portable_text() const;
  /// The value in TOML's syntax, for messages: a URL is redacted, and long text is truncated.
  std::string str() const;
  /// "train.toml:7: model.heads", to start a message with.
  std::string where() const;
};

}  // namespace m3d::core
