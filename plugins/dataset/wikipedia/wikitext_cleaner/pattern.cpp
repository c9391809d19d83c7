#include "pattern.hpp"

#include <m3d/error.hpp>
#include <m3d/support/text/ascii.hpp>

#include "passes.hpp"

namespace m3d::wikitext {
namespace {

using text::npos;
constexpr text::ByteSet argument_stops("|=[]");
constexpr text::ByteSet pattern_stops("{}[]");
constexpr text::ByteSet decimal_digits("0123456789");
constexpr text::ByteSet number_bytes("0123456789., ");

constexpr std::string_view built_in_filters = "number sup upper title language";

/// A day or a month is often written "04".
std::string_view without_leading_zero(std::string_view value) {
  return value.size() == 2 && value[0] == '0' && text::is_digit(value[1]) ? value.substr(1) : value;
}

/// Templates take numbers with a decimal point, which many languages show as a comma.
void append_number(std::string_view value, const Pattern::Call& call, std::string& out) {
  const size_t sign = value.starts_with("−") ? 3 : value.starts_with('-') || value.starts_with('+') ? 1 : 0;
  if (number_bytes.skip(value, sign) < value.size() || decimal_digits.find(value) == value.size()) return;
  const size_t point = value.find('.');
  const std::string* decimal = point != npos && point == value.rfind('.') && value.find(',') == npos
                                   ? call.lists.find(call.language, "decimal", ".")
                                   : nullptr;
  if (decimal == nullptr) {
    out += without_leading_zero(value);
  } else {
    out.append(value.substr(0, point)).append(*decimal).append(value.substr(point + 1));
  }
}

/// Appends nothing if the filter does not take `value`.
void append_filtered(std::string_view value, std::string_view filter, const Pattern::Call& call,
                     std::string& out) {
  if (filter.empty()) {
    out += value;
  } else if (filter == "number") {
    append_number(value, call, out);
  } else if (filter == "sup") {
    std::string raised;
    if (raise_number(value, raised) == value.size()) out += raised;
  } else if (filter == "upper") {
    // Markup such as "&nbsp;" must keep its case.
    const bool is_plain = value.find('&') == npos;
    for (const char c : value) out += is_plain && text::is_lower(c) ? static_cast<char>(c - 'a' + 'A') : c;
  } else if (filter == "title") {
    out += value.substr(0, value.ends_with(')') ? value.rfind(" (") : npos);
  } else if (filter == "language") {
    if (is_language(value)) out += value;
  } else if (const std::string* word = call.lists.find(call.language, filter, without_leading_zero(value))) {
    out += *word;
  }
}

}  // namespace

Arguments::Arguments(std::string_view name, std::string_view text) : unnamed_{name} {
  size_t start = 0;
  size_t equals = npos;
  size_t open_links = 0;
  for (size_t at = 0; start <= text.size(); ++at) {
    at = argument_stops.find(text, at);
    const std::string_view rest = text.substr(at);
    if (rest.starts_with("[[") || (rest.starts_with("]]") && open_links > 0)) {
      open_links = rest.front() == '[' ? open_links + 1 : open_links - 1;
      ++at;
    } else if (rest.starts_with('=') && open_links == 0) {
      equals = std::min(equals, at);
    } else if (rest.empty() || (rest.front() == '|' && open_links == 0)) {
      if (equals == npos) {
        unnamed_.push_back(text::trim(text.substr(start, at - start)));
      } else {
        named_.emplace_back(text::trim(text.substr(start, equals - start)),
                            text::trim(text.substr(equals + 1, at - equals - 1)));
      }
      start = at + 1;
      equals = npos;
    }
  }
}

std::string_view Arguments::operator[](std::string_view name) const {
  const auto last =
      std::find_if(named_.rbegin(), named_.rend(), [&](const auto& entry) { return entry.first == name; });
  if (last != named_.rend()) return last->second;
  const size_t number = text::parse_integer<size_t>(name).value_or(npos);
  return number < unnamed_.size() ? unnamed_[number] : "";
}

void Arguments::join(size_t first, std::string_view separator, std::string& out) const {
  const size_t start = out.size();
  for (size_t i = first; i < unnamed_.size(); ++i) {
    if (!unnamed_[i].empty()) out.append(out.size() > start ? separator : "").append(unnamed_[i]);
  }
}

void WordLists::set(const std::string& language, const std::string& list, const std::string& key,
                    std::string word) {
  words_[list][key][language] = std::move(word);
}

const std::string* WordLists::find(std::string_view language, std::string_view list,
                                   std::string_view key) const {
  const auto keys = words_.find(list);
  if (keys == words_.end() || key.size() > Pattern::max_bytes) return nullptr;
  auto languages = keys->second.find(key);
  if (languages == keys->second.end()) languages = keys->second.find(fold(key));
  if (languages == keys->second.end()) return nullptr;
  auto word = languages->second.find(language);
  if (word == languages->second.end()) word = languages->second.find(all_languages);
  return word != languages->second.end() ? &word->second : nullptr;
}

Pattern::Pattern(std::string_view text, const WordLists& lists) {
  if (text.size() > max_bytes)
    throw bad_input("the pattern is longer than the limit of ", max_bytes, " bytes");
  parts_ = parse_parts(text, lists);
  if (!text.empty()) throw bad_input("a \"]\" has no \"[\" before it; write &#93; for the character");
}

/// Stops before a "]" that it did not open.
std::vector<Pattern::Part> Pattern::parse_parts(std::string_view& rest, const WordLists& lists) {
  std::vector<Part> parts;
  while (!rest.empty() && !rest.starts_with(']')) {
    Part& part = parts.emplace_back();
    part.text = rest.substr(0, pattern_stops.find(rest));
    rest.remove_prefix(part.text.size());
    if (rest.starts_with('}'))
      throw bad_input("a \"}\" has no \"{\" before it; write &#125; for the character");
    if (rest.starts_with("{{")) throw bad_input("a field has single braces, as in {1}");
    if (rest.starts_with('{')) {
      const size_t end = rest.find_first_of("{}", 1);
      if (end == npos || rest[end] != '}') throw bad_input("a \"{\" is not closed");
      parse_field(rest.substr(1, end - 1), lists, part);
      rest.remove_prefix(end + 1);
    } else if (rest.starts_with('[')) {
      rest.remove_prefix(1);
      part.group = parse_parts(rest, lists);
      if (rest.empty()) throw bad_input("a \"[\" is not closed; write &#91; for the character");
      rest.remove_prefix(1);
    }
  }
  return parts;
}

void Pattern::parse_field(std::string_view text, const WordLists& lists, Part& part) {
  part.hidden = text.ends_with('?');
  if (part.hidden) text.remove_suffix(1);
  for (const std::string_view source : text::split(text, '|'))
    part.field.push_back(parse_source(source, lists));
}

Pattern::Source Pattern::parse_source(std::string_view text, const WordLists& lists) {
  using Kind = Source::Kind;
  if (const size_t dots = text.find("..");
      dots != npos && text::parse_integer<size_t>(text.substr(0, dots))) {
    return {Kind::joined, std::string(text.substr(0, dots)), std::string(text.substr(dots + 2))};
  }
  text = text::trim(text);
  if (text.size() > 2 && text.starts_with('\'') && text.ends_with('\'')) {
    return {Kind::quoted, "", std::string(text.substr(1, text.size() - 2))};
  }
  const size_t end = std::min(text.size(), text.find_first_of(":="));
  Source source{text.substr(end).starts_with('=') ? Kind::equal : Kind::argument,
                std::string(text::trim(text.substr(0, end))),
                std::string(text::trim(text.substr(std::min(text.size(), end + 1))))};
  if (source.name.empty()) throw bad_input("a field needs an argument's number or name, as in {1}");
  if (source.kind == Kind::argument && end < text.size() && !text::is_among<built_in_filters>(source.text) &&
      !lists.has(source.text)) {
    throw bad_input("\"", source.text,
                    "\" is neither a list in [words] nor one of the filters: ", built_in_filters);
  }
  return source;
}

std::optional<int> Pattern::fill(const std::vector<Part>& parts, const Call& call, std::string& out) {
  const size_t start = out.size();
  int filled = 0;
  for (const Part& part : parts) {
    out += part.text;
    if (part.field.empty()) {
      filled += fill(part.group, call, out).value_or(0);
      continue;
    }
    const size_t before = out.size();
    for (const Source& source : part.field) {
      append_value(source, call, out);
      if (out.size() == before) continue;
      if (source.kind != Source::Kind::quoted) ++filled;
      break;
    }
    if (out.size() == before) {
      out.resize(start);
      return {};
    }
    if (part.hidden) out.resize(before);
  }
  return filled;
}

void Pattern::append_value(const Source& source, const Call& call, std::string& out) {
  if (source.kind == Source::Kind::quoted) {
    out += source.text;
  } else if (source.kind == Source::Kind::joined) {
    call.arguments.join(text::parse_integer<size_t>(source.name).value_or(npos), source.text, out);
  } else if (const std::string_view value = call.arguments[source.name]; source.kind == Source::Kind::equal) {
    if (value == source.text) out += value;
  } else if (!value.empty()) {
    append_filtered(value, source.text, call, out);
  }
}

}  // namespace m3d::wikitext
