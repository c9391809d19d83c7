// Loads the built-in tables, and finds a key's rule.
#include "tool.hpp"

#include <fnmatch.h>

#include <algorithm>

namespace m3d::convert {

const Node& table(const std::string& name) {
  static const std::map<std::string, Node> tables = [] {
    const std::map<std::string, std::string_view> texts{
#include "tables.inc"
    };
    std::map<std::string, Node> parsed;
    for (const auto& [file, text] : texts) parsed[file] = parse_yaml(text, "tables/" + file + ".yaml");
    return parsed;
  }();
  return tables.at(name);
}

const Tool& Tool::named(const std::string& name) {
  static const std::map<std::string, Tool> tools = [] {
    std::map<std::string, Tool> all;
    for (const char* each : {"deepspeed", "megatron", "nemo", "neox"}) all.emplace(each, table(each));
    return all;
  }();
  return tools.at(name);
}

Tool::Tool(const Node& table) : table_(table), marks_(split(table["marks"].text)) {
  for (const Node& part : table["carry"].children)
    exact_.emplace(canonical(part.key), Rule{Rule::Kind::carry, part.key, &part});
  for (const Rule::Kind kind : {Rule::Kind::changes, Rule::Kind::no_effect}) {
    for (const Node& reason : table[kind == Rule::Kind::changes ? "changes" : "no_effect"].children) {
      for (const std::string& word : split(reason.text)) {
        const std::vector<std::string> sides = split(word, "=");
        const Rule rule{kind, sides[0], &reason, sides.size() > 1 ? Node::of_text(sides[1]) : Node()};
        if (word.find('*') == std::string::npos) {
          exact_.emplace(canonical(sides[0]), rule);
        } else {
          patterns_.emplace_back(canonical(sides[0]), rule);
        }
      }
    }
  }
}

std::string Tool::canonical(std::string key) const {
  if (has("dashes")) std::ranges::replace(key, '-', '_');
  const std::string outer = table_["outer"].text + ".";
  return has("outer") && key.starts_with(outer) ? key.substr(outer.size()) : key;
}

bool Tool::is_mark(const std::string& key) const { return std::ranges::count(marks_, canonical(key)) > 0; }

std::string Tool::section_of(const Node& root) const {
  for (const Node& section : table_["inner"].children) {
    if (root[section.text]) return section.key + ".";
  }
  return "";
}

const Rule* Tool::own_rule(const std::string& key) const {
  const std::string name = canonical(key);
  if (const auto found = exact_.find(name); found != exact_.end()) return &found->second;
  for (const auto& [pattern, rule] : patterns_) {
    if (fnmatch(pattern.c_str(), name.c_str(), 0) == 0) return &rule;
  }
  return nullptr;
}

const Rule* Tool::rule(const std::string& key) const {
  const Rule* own = own_rule(key);
  return own != nullptr || !has("extends") ? own : named(table_["extends"].text).rule(canonical(key));
}

std::vector<std::string> Tool::keys() const {
  std::vector<std::string> all =
      has("extends") ? named(table_["extends"].text).keys() : std::vector<std::string>();
  for (const auto& [name, rule] : exact_) all.push_back(rule.spelling);
  return all;
}

}  // namespace m3d::convert
