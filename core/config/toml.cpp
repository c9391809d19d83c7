#include "core/config/toml.hpp"

#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/decoder.hpp>
#include <m3d/support/text/words.hpp>
#include <sstream>

#include "core/base/error.hpp"

namespace m3d::core {
namespace {

/// Far more than any config needs. The parser recurses once for each part of a dotted key.
constexpr std::ptrdiff_t most_dots_in_a_key = 64;

/// A blend of 65,536 sources has 128 bytes for each.
constexpr std::size_t largest_file = 8U << 20U;

Setting convert(const toml::node& node, const Place& origin) {
  Setting value;
  if (const toml::table* table = node.as_table()) {
    std::vector<std::pair<const toml::key*, const toml::node*>> entries;
    for (const auto& [key, entry] : *table) entries.emplace_back(&key, &entry);
    std::ranges::sort(entries, [](const auto& a, const auto& b) {
      return a.first->source().begin < b.first->source().begin;
    });
    for (const auto& [key, entry] : entries)
      value.children.emplace_back(convert(*entry, origin)).key = key->str();
  } else if (const toml::array* array = node.as_array()) {
    value.form = M3D_LIST;
    for (const toml::node& element : *array) value.children.push_back(convert(element, origin));
  } else if (node.is_boolean()) {
    value = Setting::of_boolean(node.as_boolean()->get());
  } else if (node.is_integer()) {
    value = Setting::of_integer(node.as_integer()->get());
  } else if (node.is_floating_point()) {
    value = Setting::of_number(node.as_floating_point()->get());
  } else if (node.is_string()) {
    value = Setting::of_text(node.as_string()->get());
  } else {  // No option is a date or a time, but a folder's name may look like one.
    std::ostringstream text;
    node.visit([&](const auto& moment) { text << moment; });
    value = Setting::of_text(text.str());
  }
  value.given = true;
  value.place = origin;
  if (!origin.command_line) value.place.line = node.source().begin.line;
  return value;
}

void refuse_deep_keys(const std::vector<std::string_view>& lines, const Place& origin) {
  for (std::size_t i = 0; i < lines.size(); ++i) {
    std::ptrdiff_t dots = 0;
    for (const char c : lines[i].starts_with('#') ? "" : lines[i]) {
      dots = c == ',' || c == '=' ? 0 : dots + (c == '.' ? 1 : 0);
      if (dots > most_dots_in_a_key) {
        throw bad_input("{}:{}: a key has over {} parts", origin.source, i + 1, most_dots_in_a_key);
      }
    }
  }
}

/// Advice for the slips that people make most.
std::string_view hint(std::string_view line, std::string_view description) {
  const auto has = [](std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
  };
  if (has(description, "utf-8")) return "; save the file as UTF-8";
  if (has(line, "\u201C") || has(line, "\u2018")) return "; use straight quotes";
  if (has(line, "\u00A0")) return "; the line holds a no-break space";
  if (has(description, "escape sequence")) return "; put a path with backslashes in 'single quotes'";
  if (has(line, ":") && !has(line, "=")) return "; write key = value";
  if (has(line, "True") || has(line, "False")) return "; write true and false in lower case";
  const std::size_t value = line.find_first_not_of(" \t", line.find('=') + 1);
  const bool bare_word = has(line, "=") && value != std::string_view::npos &&
                         (std::isalpha(static_cast<unsigned char>(line[value])) != 0 || line[value] == '/');
  return bare_word && !has(description, "redefine") ? "; text needs \"quotes\"" : "";
}

}  // namespace

Setting parse_toml(std::string_view text, const Place& origin) {
  const std::vector<std::string_view> lines = text::split(text, '\n');
  refuse_deep_keys(lines, origin);
  try {
    Setting root = convert(toml::parse(text), origin);
    root.place.line = 0;
    return root;
  } catch (const toml::parse_error& error) {
    const std::size_t line = std::clamp<std::size_t>(error.source().begin.line, 1, lines.size());
    throw bad_input("{}:{}: {}{}", origin.source, line, error.description(),
                    hint(lines[line - 1], error.description()));
  }
}

Setting parse_toml_file(const std::string& path) {
  return parse_toml(text::read_text_file(path, largest_file),
                    {.source = path, .folder = std::filesystem::path(path).parent_path()});
}

Setting parse_typed_value(const std::string& text, const std::string& flag) {
  const Place place{.source = flag, .command_line = true};
  Setting value = Setting::of_text(text);
  try {
    const Setting parsed = parse_toml("value = " + text, place);
    if (parsed.children.size() == 1) value = parsed.children.front();
    if (value.form != M3D_TEXT) value.written = text;
  } catch (const Error&) {
    // A shell has eaten the quotes, as in --set model.block=post_ln. A glob may start with "[" too.
    if ((text.starts_with('[') && text.ends_with(']')) || (text.starts_with('{') && text.ends_with('}'))) {
      throw bad_input("{} {} is not TOML; text inside a list or a table needs quotes, as in \"['a', 'b']\"",
                      flag, in_quotes(text));
    }
  }
  value.given = true;
  value.place = place;
  return value;
}

void apply_override(Setting& config, const std::string& assignment) {
  const auto trimmed = [](const std::string& text) {
    const std::size_t first = std::min(text.find_first_not_of(' '), text.size());
    return text.substr(first, text.find_last_not_of(' ') + 1 - first);
  };
  const std::size_t equals = assignment.find('=');
  std::string key = trimmed(assignment.substr(0, equals));
  if (equals == std::string::npos || ("." + key + ".").find("..") != std::string::npos ||
      std::ranges::count(key, '.') > most_dots_in_a_key) {
    throw bad_input("--set {}: write it as section.key=value, such as train.steps=100",
                    in_quotes(assignment));
  }
  const Setting value = parse_typed_value(trimmed(assignment.substr(equals + 1)), "--set");
  Setting* table = &config;
  for (std::size_t dot = key.find('.'); dot != std::string::npos; dot = key.find('.')) {
    const std::string name = key.substr(0, dot);
    key.erase(0, dot + 1);
    Setting* inner = table->find(name);
    if (inner == nullptr || inner->form != M3D_TABLE) {
      Setting fresh{.place = value.place, .given = true};
      // A component that was picked by its bare name is about to get an option.
      if (inner != nullptr && inner->form == M3D_TEXT) fresh.set("type", *inner);
      inner = &table->set(name, std::move(fresh));
    }
    table = inner;
  }
  table->set(key, value);
}

}  // namespace m3d::core
