// OmegaConf's ${key}, ${.sibling} and ${resolver:arguments}, with the resolvers that NeMo registers.
#include <cmath>
#include <m3d/error.hpp>
#include <m3d/support/text/ascii.hpp>

#include "source.hpp"
#include "tool.hpp"

namespace m3d::convert {
namespace {

constexpr int deepest_expansion = 64;
constexpr std::size_t most_expanded_bytes = 4 << 20;

/// The position of the first of `wanted` from `start` on that is outside any ${...}.
std::size_t find_outside(std::string_view text, std::size_t start, char wanted) {
  for (int open = 0; start < text.size(); ++start) {
    if (open == 0 && text[start] == wanted) return start;
    open += text[start] == '{' ? 1 : text[start] == '}' ? -1 : 0;
  }
  return std::string_view::npos;
}

std::optional<double> calculate(std::string_view resolver, double x, double y) {
  if (resolver == "multiply") return x * y;
  if (resolver == "sum" || resolver == "add") return x + y;
  if (resolver == "subtract") return x - y;
  if (resolver == "divide_ceil") return std::ceil(x / y);
  if (resolver == "divide_floor" || resolver == "int_div") return std::floor(x / y);
  return {};
}

class Interpolator {
 public:
  Interpolator(const Tool& tool, const std::map<std::string, std::string>& defined)
      : tool_(tool), defined_(defined) {}

  void declare(Entry& entry) { entries_[tool_.canonical(entry.name)] = &entry; }

  void resolve(Entry& entry) {
    const auto [state, fresh] = finished_.emplace(&entry, false);
    if (!fresh && !state->second) throw bad_input(entry.str(), ": its ${...} leads back to itself");
    if (!fresh) return;
    Node value = entry.value;
    resolve(value, entry);
    entry.value = std::move(value);
    state->second = true;
  }

 private:
  void resolve(Node& node, Entry& entry) {
    for (Node& child : node.children) resolve(child, entry);
    if (node.text.find("${") != std::string::npos) node = expand(node.text, entry);
  }

  /// Text that is one interpolation keeps the type of what it names. What cannot be resolved stays as
  /// written.
  Node expand(const std::string& text, Entry& entry) {
    if (++depth_ > deepest_expansion)
      throw bad_input(entry.str(), ": ${...} is nested over ", deepest_expansion, " deep");
    Node result = Node::of_text("");
    for (std::size_t at = 0; at < text.size();) {
      const std::size_t start = text.find("${", at);
      const bool escaped = start != std::string::npos && start > at && text[start - 1] == '\\';
      result.text += text.substr(at, start - at - (escaped ? 1 : 0)) + (escaped ? "${" : "");
      if (start == std::string::npos) break;
      at = start + 2;
      if (escaped) continue;
      const std::size_t end = find_outside(text, at, '}');
      if (end == std::string::npos) throw bad_input(entry.str(), ": a ${ is not closed");
      const std::string written = text.substr(start, end + 1 - start);
      const std::optional<Node> found = evaluate(text.substr(at, end - at), entry);
      if (!found && entry.missing.empty()) entry.missing = Node::of_text(written).brief() + " is not defined";
      const Node value = found.value_or(Node::of_text(written));
      spend(value, entry);
      if (written.size() == text.size()) {
        result = value;
      } else {
        result.text += value.form == Node::Form::scalar ? value.text : value.brief();
      }
      at = end + 1;
    }
    --depth_;
    return result;
  }

  void spend(const Node& value, const Entry& entry) {
    bytes_ += value.text.size() + value.key.size() + sizeof(Node);
    if (bytes_ > most_expanded_bytes)
      throw bad_input(entry.str(), ": ${...} expands to over ", most_expanded_bytes >> 20, " MiB");
    // Lists that hold each other nest deeper with every link.
    if (++depth_ > 2 * deepest_expansion)
      throw bad_input(entry.str(), ": ${...} is nested over ", deepest_expansion, " deep");
    for (const Node& child : value.children) spend(child, entry);
    --depth_;
  }

  std::optional<Node> evaluate(const std::string& inside, Entry& entry) {
    const std::size_t colon = find_outside(inside, 0, ':');
    if (colon == std::string::npos)
      return look_up(expand(std::string(text::trim(inside)), entry).text, entry);
    std::vector<Node> arguments;
    for (std::size_t at = colon + 1; at <= inside.size();) {
      const std::size_t end = std::min(find_outside(inside, at, ','), inside.size());
      arguments.push_back(
          expand(std::string(text::trim(std::string_view(inside).substr(at, end - at))), entry));
      at = end + 1;
    }
    const std::string_view resolver = text::trim(std::string_view(inside).substr(0, colon));
    // This environment is not the training job's, and its secrets do not belong in the output.
    if (resolver == "oc.env") {
      if (const auto given = defined_.find(arguments[0].text); given != defined_.end())
        return Node::of_text(given->second);
      return arguments.size() == 2 ? std::optional(arguments[1]) : std::nullopt;
    }
    const std::optional<double> x = arguments.front().number();
    const std::optional<double> y = arguments.back().number();
    const std::optional<double> value =
        arguments.size() == 2 && x && y ? calculate(resolver, *x, *y) : std::nullopt;
    if (value && !std::isfinite(*value)) throw bad_input(entry.str(), ": divides by zero, or overflows");
    return value ? std::optional(Node::of_number(*value)) : std::nullopt;
  }

  std::optional<Node> look_up(const std::string& reference, Entry& entry) {
    if (const auto given = defined_.find(reference); given != defined_.end())
      return Node::of_text(given->second);
    // Each leading dot climbs one section, starting from the key itself.
    const std::size_t dots = std::min(reference.find_first_not_of('.'), reference.size());
    std::vector<std::string> sections = dots > 0 ? split(entry.name, ".") : std::vector<std::string>();
    if (dots > sections.size()) return {};
    sections.resize(sections.size() - dots);
    std::string key;
    for (const std::string& section : sections) key += section + ".";
    const auto found = entries_.find(tool_.canonical(key + reference.substr(dots)));
    if (found == entries_.end() || found->second->value.text == "???") return {};
    resolve(*found->second);
    if (entry.missing.empty()) entry.missing = found->second->missing;
    return found->second->value;
  }

  const Tool& tool_;
  const std::map<std::string, std::string>& defined_;
  std::map<std::string, Entry*> entries_;
  std::map<const Entry*, bool> finished_;
  int depth_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace

void interpolate(std::vector<Source>& sources, const std::map<std::string, std::string>& defined) {
  std::vector<Entry*> entries;
  const Tool* tool = nullptr;
  for (Source& source : sources) {
    if (!source.tool->has("interpolates")) continue;
    tool = source.tool;
    for (Entry& entry : source.entries) entries.push_back(&entry);
  }
  if (tool == nullptr) return;
  Interpolator interpolator(*tool, defined);
  for (Entry* entry : entries) interpolator.declare(*entry);
  for (Entry* entry : entries) interpolator.resolve(*entry);
}

}  // namespace m3d::convert
