// The draft as commented TOML. All of the user's text passes through escaped().
#include <algorithm>
#include <m3d/support/text/utf8.hpp>

#include "draft.hpp"
#include "tool.hpp"

namespace m3d::convert {
namespace {

constexpr std::size_t comment_column = 32;
constexpr std::size_t line_width = 110;

/// Text that cannot end a comment or, with `in_string`, a string, and that a terminal only shows.
std::string escaped(std::string_view text, bool in_string = false) {
  std::string result;
  for (std::size_t at = 0; at < text.size();) {
    char32_t code = 0xFFFD;
    if (text::valid_utf8_prefix(text.substr(at, 4)) > 0) {
      code = text::next_code_point(text, at);
    } else {
      ++at;
    }
    if (code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E)) {
      result += "\\u";
      for (int shift = 12; shift >= 0; shift -= 4) result += "0123456789ABCDEF"[code >> shift & 15];
    } else {
      if (in_string && (code == '"' || code == '\\')) result += '\\';
      text::append_utf8(result, code);
    }
  }
  return result;
}

std::string toml(const Node& value) {
  if (value.form == Node::Form::scalar)
    return value.quoted ? concat('"', escaped(value.text, true), '"') : value.text;
  const bool is_table = value.form == Node::Form::table;
  const bool rows = !is_table && !value.children.empty() && value.children[0].form == Node::Form::table;
  std::string inside;
  for (const Node& child : value.children) {
    inside += rows ? concat("  ", toml(child), ",\n")
                   : concat(inside.empty() ? "" : ", ", is_table ? child.key + " = " : "", toml(child));
  }
  return is_table ? concat("{ ", inside, " }") : concat(rows ? "[\n" : "[", inside, "]");
}

std::string commented(std::string line, const std::string& comment) {
  if (comment.empty()) return line + "\n";
  const std::size_t width = line.size() - (line.rfind('\n') + 1);
  line.append(width + 2 > comment_column ? 2 : comment_column - width, ' ');
  return concat(line, "# ", escaped(comment), "\n");
}

std::string comment_of(const Fact& fact, Draft& draft) {
  std::string names;
  bool unfinished = false;
  for (const Entry* entry : fact.entries) {
    draft.explained.insert(entry);
    if (entry->place != "--set") names += (names.empty() ? "" : ", ") + entry->name;
    unfinished = unfinished || !entry->missing.empty();
  }
  unfinished = unfinished && toml(fact.value).find("${") != std::string::npos;
  return concat(unfinished ? "TO SUPPLY: " : "", names, names.empty() || fact.how.empty() ? "" : "; ",
                fact.how);
}

/// A plugin with no options is picked by its name alone: `position = "rope"`.
std::string short_key(const std::string& key, const Draft& draft) {
  std::string within = key.substr(key.find('.') + 1);
  if (!within.ends_with(".type")) return within;
  const std::string prefix = key.substr(0, key.rfind('.') + 1);
  const bool has_options = std::ranges::any_of(table("targets").children, [&](const Node& other) {
    return other.key != key && other.key.starts_with(prefix) && draft.has(other.key);
  });
  return has_options ? within : within.substr(0, within.rfind('.'));
}

std::string settings(Draft& draft) {
  std::string text;
  std::string open;
  for (const Node& target : table("targets").children) {
    const std::string section = target.key.substr(0, target.key.find('.'));
    const Fact* fact = draft.find(target.key);
    if (section == "source" || (fact == nullptr && !draft.lacking.contains(target.key))) continue;
    if (section != open) text += concat("\n[", section, "]\n");
    open = section;
    const std::string key = short_key(target.key, draft);
    text += fact != nullptr ? commented(key + " = " + toml(fact->value), comment_of(*fact, draft))
                            : commented("# " + key + " =", "TO SUPPLY: " + target["needs"].text);
  }
  return text;
}

std::string without_effect(const Draft& draft) {
  std::string text = draft.without_effect.empty() ? "" : "\n# NO EFFECT HERE\n";
  for (const auto& [reason, entries] : draft.without_effect) {
    text += concat("#   ", reason, ":\n");
    std::string line;
    for (const Entry* entry : entries) {
      const std::string name = " " + escaped(entry->name);
      if (!line.empty() && line.size() + name.size() + 5 > line_width) {
        text += concat("#    ", line, "\n");
        line.clear();
      }
      line += name;
    }
    text += concat("#    ", line, "\n");
  }
  return text;
}

}  // namespace

std::vector<std::string> note_lines(const Draft& draft) {
  constexpr std::array headings{"TO SUPPLY OR CHECK", "UNKNOWN, AND LEFT OUT", "CONFLICTS",
                                "CHANGES THE RESULT"};
  std::vector<std::string> lines;
  for (std::size_t kind = 0; kind < headings.size(); ++kind) {
    const std::size_t before = lines.size();
    for (const auto& [heading, text] : draft.notes) {
      if (static_cast<std::size_t>(heading) != kind) continue;
      if (lines.size() == before) lines.emplace_back(headings.at(kind));
      lines.push_back("  " + escaped(text));
    }
  }
  return lines;
}

std::string print(const std::vector<Source>& sources, Draft& draft) {
  std::string text =
      "# Made by `m3d convert`. Relative paths are as the sources have them; m3d reads them from this file's "
      "folder.\n";
  for (const Source& source : sources)
    text += concat("#   ", escaped(source.name), " (", source.tool->name(), ")\n");
  if (draft.ranks > 1)
    text += concat("# For the source's layout, run it on ", Node::of_number(draft.ranks).text, " ranks.\n");
  for (const std::string& line : note_lines(draft))
    text += concat(line.starts_with(' ') ? "# " : "#\n# ", line, "\n");
  text += settings(draft);
  for (const Source& source : sources) {
    for (const Entry& entry : source.entries) draft.no_effect(entry, "Not needed with the settings above");
  }
  return text + without_effect(draft);
}

}  // namespace m3d::convert
