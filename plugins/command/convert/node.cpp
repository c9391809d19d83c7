// Parses, compares and prints values, and suggests a known key for a misspelt one.
#include "node.hpp"

#include <cmath>
#include <m3d/error.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/utf8.hpp>
#include <m3d/support/text/words.hpp>

namespace m3d::convert {
namespace {

std::string_view last_part(std::string_view key) { return key.substr(key.rfind('.') + 1); }

}  // namespace

Node Node::of_number(double value) {
  if (value == std::floor(value) && std::abs(value) < 9e15)
    return {Form::scalar, concat(static_cast<int64_t>(value))};
  std::array<char, 32> digits{};
  const auto written = std::to_chars(digits.begin(), digits.end(), value, std::chars_format::general);
  return {Form::scalar, std::string(digits.begin(), written.ptr)};
}

const Node& Node::operator[](std::string_view name) const {
  static const Node absent;
  const auto found =
      std::find_if(children.rbegin(), children.rend(), [&](const Node& child) { return child.key == name; });
  return found == children.rend() ? absent : *found;
}

std::optional<double> Node::number() const {
  std::string digits(text::trim(text));
  if (digits.starts_with('_')) return {};
  std::erase(digits, '_');
  const char* const end = digits.data() + digits.size();
  double value = 0;
  const auto read = std::from_chars(digits.data() + (digits.starts_with('+') ? 1 : 0), end, value);
  if (read.ec != std::errc() || read.ptr != end || !std::isfinite(value)) return {};
  return value;
}

std::optional<bool> Node::flag() const {
  const std::string word = text::to_lower(text::trim(text));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return {};
}

bool Node::same(const Node& other) const {
  if (form != other.form) return false;
  if (form == Form::scalar) {
    if (number() && other.number()) return number() == other.number();
    return flag() ? flag() == other.flag() : text == other.text;
  }
  return std::equal(children.begin(), children.end(), other.children.begin(), other.children.end(),
                    [](const Node& a, const Node& b) { return a.key == b.key && a.same(b); });
}

std::string Node::brief() const {
  constexpr std::size_t longest = 80;
  std::string result = form == Form::null ? "null" : text;
  if (form == Form::scalar && text.empty()) result = "\"\"";
  if (form == Form::list || form == Form::table) {
    for (const Node& child : children) {
      if (result.size() > longest) break;
      result += concat(result.empty() ? "" : ", ", child.key, child.key.empty() ? "" : ": ", child.brief());
    }
    result = form == Form::list ? concat("[", result, "]") : concat("{", result, "}");
  }
  if (result.size() > longest) result = result.substr(0, text::character_start(result, longest)) + "...";
  std::replace_if(
      result.begin(), result.end(), [](char byte) { return text::is_ascii(byte) && byte < ' '; }, ' ');
  return result;
}

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> pieces;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (end > start) pieces.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

std::string suggestion(std::string_view word, const std::vector<std::string>& candidates) {
  if (word.empty()) return "";
  const std::string* best = nullptr;
  // A long section in front of a short key must not make every key of that section close.
  std::size_t limit = std::clamp<std::size_t>(last_part(word).size() / 3, 1, 4) + 1;
  for (const std::string& candidate : candidates) {
    if (candidate.size() >= word.size() + limit || word.size() >= candidate.size() + limit) continue;
    if (const std::size_t distance = edit_distance(word, candidate); distance < limit) {
      best = &candidate;
      limit = distance;
    }
  }
  if (best == nullptr) {  // The right key in the wrong section, if only one section has it.
    const auto namesake = [&](const std::string& candidate) {
      return last_part(candidate) == last_part(word);
    };
    if (std::ranges::count_if(candidates, namesake) == 1) best = &*std::ranges::find_if(candidates, namesake);
  }
  return best == nullptr ? "" : concat("; did you mean \"", *best, "\"?");
}

}  // namespace m3d::convert
