// YAML and JSON, built from the parser's events so that limits hold while aliases expand.
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/node/node.h>
#include <yaml-cpp/parser.h>

#include <m3d/error.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/utf8.hpp>
#include <map>
#include <set>
#include <sstream>

#include "node.hpp"

namespace m3d::convert {
namespace {

constexpr std::size_t most_depth = 32;
constexpr std::size_t most_values = 100'000;
constexpr std::size_t most_bytes = 4 << 20;
constexpr std::size_t longest_key = 256;

class Builder : public YAML::EventHandler {
 public:
  explicit Builder(const std::string& name) : name_(name) {}
  Node root;

  void OnDocumentStart(const YAML::Mark&) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add({.line = mark.line + 1}, anchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    add({.form = Node::Form::scalar, .text = value, .quoted = tag == "!", .line = mark.line + 1}, anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw error(mark.line + 1, "an alias refers to the value that holds it");
    for (const Node& child : found->second.children) count(child, open_.size() + 1, mark.line + 1);
    Node copy = found->second;
    copy.line = mark.line + 1;
    add(std::move(copy), YAML::NullAnchor);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    open(Node::Form::list, mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    open(Node::Form::table, mark, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    Node node;
    YAML::anchor_t anchor;
    Node key;     ///< Of a table: the key that waits for its value.
    Node merged;  ///< Of a table: what `<<` names.
  };

  template <class... Parts>
  Error error(int line, const Parts&... parts) const {
    return bad_input(name_, ":", line, ": ", parts...);
  }

  void count_one(const Node& node, std::size_t depth, int line) {
    bytes_ += node.text.size() + node.key.size();
    if (depth > most_depth) throw error(line, "values are nested more than ", most_depth, " deep");
    if (++values_ > most_values || bytes_ > most_bytes) {
      throw error(line, "with its aliases expanded, the file has over ", most_values, " values or ",
                  most_bytes >> 20, " MiB");
    }
  }
  void count(const Node& node, std::size_t depth, int line) {
    count_one(node, depth, line);
    for (const Node& child : node.children) count(child, depth + 1, line);
  }

  void open(Node::Form form, const YAML::Mark& mark, YAML::anchor_t anchor) {
    count_one({}, open_.size(), mark.line + 1);
    open_.push_back({{.form = form, .line = mark.line + 1}, anchor});
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    std::set<std::string> keys;
    for (const Node& child : done.node.children) keys.insert(child.key);
    for (Node& table : done.merged.children) {
      if (table.form != Node::Form::table)
        throw error(done.merged.line, "<< must name a table or a list of tables");
      for (Node& child : table.children) {
        if (keys.insert(child.key).second) done.node.children.push_back(std::move(child));
      }
    }
    add(std::move(done.node), done.anchor);
  }

  void add(Node node, YAML::anchor_t anchor) {
    count_one(node, open_.size(), node.line);
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
    if (open_.empty()) {
      if (root && node) throw error(node.line, "a second document starts here; give each its own file");
      if (node) root = std::move(node);
      return;
    }
    Open& parent = open_.back();
    if (parent.node.form == Node::Form::table && !parent.key) {
      if (node.form != Node::Form::scalar || node.text.empty() || node.text.size() > longest_key)
        throw error(node.line, "a key must be text of 1 to ", longest_key, " bytes, not ", node.brief());
      parent.key = std::move(node);
      return;
    }
    if (parent.key) {
      node.key = parent.key.text;
      node.line = parent.key.line;
      parent.key = {};
    }
    if (node.key != "<<") {
      parent.node.children.push_back(std::move(node));
    } else {
      parent.merged = node.form == Node::Form::list ? node : Node::of_list({node});
      parent.merged.line = node.line;
    }
  }

  const std::string& name_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  std::size_t values_ = 0;
  std::size_t bytes_ = 0;
};

/// The code unit of an escape such as \ud83d at the start of `text`, or 0.
char32_t escaped_unit(std::string_view text) {
  unsigned unit = 0;
  if (text.size() >= 6 && text.starts_with("\\u"))
    std::from_chars(text.data() + 2, text.data() + 6, unit, 16);
  return unit;
}

/// Moves a quoted string from `rest` to `out`, joining the pairs of surrogates that YAML does not know.
void copy_string(std::string_view& rest, std::string& out) {
  const char quote = rest.front();
  for (bool first = true, done = false; !done && !rest.empty(); first = false) {
    const bool escape = quote == '"' && rest.front() == '\\';
    const char32_t high = escape ? escaped_unit(rest) : 0;
    const char32_t low = high >> 10 == 0x36 ? escaped_unit(rest.substr(6)) : 0;
    const std::string_view piece = rest.substr(0, low >> 10 == 0x37 ? 12 : escape ? 2 : 1);
    if (piece.size() == 12) {
      text::append_utf8(out, text::join_surrogates(high, low));
    } else {
      out += piece;
    }
    done = !first && piece.front() == quote;
    rest.remove_prefix(piece.size());
  }
}

/// JSON, with the comments that DeepSpeed allows, as YAML with the same lines. Other text is left alone.
std::string json_as_yaml(std::string_view text) {
  std::string out;
  char last = 0;  // Outside of strings, comments and space.
  for (std::string_view rest = text; !rest.empty();) {
    const bool between = out.empty() || text::is_space(out.back()) || out.back() == ',' || out.back() == '{';
    if (between && (rest.starts_with("//") || rest.starts_with('#'))) {
      rest.remove_prefix(std::min(rest.find('\n'), rest.size()));
    } else if (between && rest.starts_with("/*") && rest.find("*/", 2) != std::string_view::npos) {
      const std::string_view comment = rest.substr(0, rest.find("*/", 2) + 2);
      out.append(static_cast<std::size_t>(std::ranges::count(comment, '\n')), '\n');
      rest.remove_prefix(comment.size());
    } else if (last == 0 && !text::is_space(rest.front()) && rest.front() != '{') {
      return std::string(text);
    } else if (between && rest.starts_with("/*")) {
      return out.append(rest);
    } else if ((rest.front() == '"' || rest.front() == '\'') && std::string_view("{[,:").find(last) < 4) {
      last = rest.front();
      copy_string(rest, out);
    } else {
      if (!text::is_space(rest.front())) last = rest.front();
      out += rest.front() == '\t' ? ' ' : rest.front();
      rest.remove_prefix(1);
    }
  }
  return out;
}

/// The parser's message in plainer words. It may notice a fault one line late.
std::string cause(const std::string& message, std::string_view text, int number) {
  if (message == YAML::ErrorMsg::END_OF_MAP_FLOW) return "a comma or a closing } is missing";
  if (message == YAML::ErrorMsg::END_OF_SEQ_FLOW) return "a comma or a closing ] is missing";
  for (int at = 1; at <= number; ++at) {
    const std::string_view line = text::take_line(text);
    if (at + 1 < number) continue;
    if (line.starts_with("```")) return "remove the ``` around it";
    if (line.substr(0, line.find_first_not_of(" \t")).find('\t') != std::string_view::npos)
      return "YAML is indented with spaces, not tabs";
    if (line.find("\u00A0") != std::string_view::npos) return concat("line ", at, " has a no-break space");
  }
  if (message == YAML::ErrorMsg::END_OF_MAP) return "this line is not indented like the keys before it";
  return Node::of_text(message).brief();
}

}  // namespace

Node parse_yaml(std::string_view text, const std::string& name) {
  std::istringstream stream(json_as_yaml(text));
  Builder builder(name);
  try {
    YAML::Parser parser(stream);
    // The parser finds empty documents without end after a stray comma.
    for (int document = 0; document < 3 && parser.HandleNextDocument(builder);) ++document;
  } catch (const YAML::Exception& error) {
    const int line = std::max(error.mark.line, 0) + 1;
    throw bad_input(name, ":", line, ": not valid YAML or JSON: ", cause(error.msg, text, line));
  }
  return std::move(builder.root);
}

}  // namespace m3d::convert
