// What is known about a source tool's keys. Each tool is one file in tables/, with these parts:
//
// - name, marks: what messages call it, and the keys that identify its files.
// - extends: the tool whose keys it takes too.
// - dashes: "-" and "_" are the same in its keys.
// - outer: a section that may be around its keys.
// - inner: a section that a file may leave out, with a key that shows that.
// - interpolates: its values may hold ${...}.
// - defaults: its own defaults, by target (tables/targets.yaml), where they are not m3d's.
// - yields: any other tool's defaults come first.
// - carry: for each key, a target; a list of targets, one for each element; or a table of cases.
// - changes: for each reason, the keys that change the result, unless off or at the value after "=".
// - no_effect: for each reason, the keys that do not matter here. In these last two, * matches any text.
//
// A case is named by a value, or by `fraction`, `list` or "*" for any other. A value with no case changes
// the result. `each` holds the cases for every word in a nested list. A case is either a value for the target
// `to`, or a table of targets and their values, where $ is the key's own value and $size its length.
// Such a table may also have `defaults`, a `warn`ing, and the keys that it `implies` unless they are given.
#pragma once

#include <map>

#include "node.hpp"

namespace m3d::convert {

/// The file tables/<name>.yaml, which is built in.
const Node& table(const std::string& name);

struct Rule {
  enum class Kind : uint8_t { carry, changes, no_effect };
  Kind kind;
  std::string spelling;  ///< The key or pattern, as the table has it.
  const Node* part;      ///< What follows the key under `carry`; otherwise its key is the reason.
  Node neutral;          ///< The value that changes nothing, if that is not "off".
};

class Tool {
 public:
  static const Tool& named(const std::string& name);
  explicit Tool(const Node& table);

  const std::string& name() const { return table_["name"].text; }
  const Node& defaults() const { return table_["defaults"]; }
  bool has(std::string_view trait) const { return static_cast<bool>(table_[trait]); }

  /// One spelling for all that the tool accepts.
  std::string canonical(std::string key) const;
  bool is_mark(const std::string& key) const;
  /// The section that a file left out around its keys, with its dot, or nothing.
  std::string section_of(const Node& root) const;

  /// Null for an unknown key. own_rule() leaves out the tool that this one extends.
  const Rule* rule(const std::string& key) const;
  const Rule* own_rule(const std::string& key) const;
  /// Every key that has a rule by name.
  std::vector<std::string> keys() const;

 private:
  const Node& table_;
  std::vector<std::string> marks_;
  std::map<std::string, Rule> exact_;
  std::vector<std::pair<std::string, Rule>> patterns_;
};

}  // namespace m3d::convert
