// Reads config files and Megatron-LM's flags, and tells which tool a file is for.
#include "source.hpp"

#include <algorithm>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/decoder.hpp>
#include <m3d/support/text/utf8.hpp>

#include "tool.hpp"

namespace m3d::convert {
namespace {

constexpr std::size_t largest_file = 1 << 20;
constexpr std::size_t longest_name = 1024;

std::string read_text(const std::string& path) {
  if (std::error_code absent; path.ends_with(".py") && !std::filesystem::exists(path, absent))
    throw bad_input(path, ": cannot be read: there is no such file; put -- before a script");
  return text::read_text_file(path, largest_file);
}

void flatten(const Node& table, const std::string& prefix, Source& source) {
  for (const Node& child : table.children) {
    const std::string place = concat(source.name, ":", child.line);
    if (prefix.size() > longest_name)
      throw bad_input(place, ": the key's path is over ", longest_name, " bytes");
    if (child.form == Node::Form::table && !child.children.empty()) {
      flatten(child, prefix + child.key + ".", source);
    } else {
      source.entries.push_back({prefix + child.key, place, child.form == Node::Form::table ? Node() : child});
    }
  }
}

/// The tool whose marks the source has, else the one that knows the most of its keys, else null.
const Tool* recognise(const Source& source) {
  const Tool* best = nullptr;
  std::ptrdiff_t most = 0;
  for (const Tool* tool : {&Tool::named("deepspeed"), &Tool::named("nemo"), &Tool::named("neox")}) {
    if (std::ranges::any_of(source.entries, [&](const Entry& entry) { return tool->is_mark(entry.name); }))
      return tool;
    const auto known = std::ranges::count_if(
        source.entries, [&](const Entry& entry) { return tool->own_rule(entry.name) != nullptr; });
    if (known > most) best = tool;
    most = std::max(most, known);
  }
  return best;
}

}  // namespace

std::string Entry::str() const {
  const std::string key = Node::of_text(name).brief();
  if (implied) return concat(key, " (", value.brief(), " by default)");
  return concat(place, ": ", key, bare ? "" : " = " + value.brief());
}

Source read_config(const std::string& path) {
  const std::string text = read_text(path);
  if (text.starts_with("#!") || text::trim_left(text).starts_with("--n") || path.ends_with(".sh")) {
    throw bad_input(path,
                    ":1: is a script, which only its interpreter can read; "
                    "put `m3d convert --` in front of the command that starts the training");
  }
  const Node root = parse_yaml(text, path);
  if (root.form != Node::Form::table || root.children.empty()) {
    throw bad_input(path, ":", std::max(root.line, 1), ": ",
                    root && root.form != Node::Form::table ? "is not a table of keys" : "is empty",
                    "; expected a config of DeepSpeed, NeMo or GPT-NeoX");
  }
  if (root["model_type"] || root["architectures"])
    throw bad_input(path,
                    ":1: is a Hugging Face model's config; name its folder as model.from in train.toml");
  Source source{path};
  flatten(root, Tool::named("nemo").section_of(root), source);
  source.tool = recognise(source);
  if (source.tool == nullptr) {
    throw bad_input(source.entries.front().str(),
                    ": neither this key nor any other is one of DeepSpeed, NeMo or GPT-NeoX");
  }
  return source;
}

Source read_flags(const std::vector<std::string>& words) {
  Source source{"flags", &Tool::named("megatron")};
  std::vector<std::string> pieces;
  for (const std::string& word : words) {
    if (!text::is_utf8(word)) throw bad_input("flags: word ", &word - words.data() + 1, " is not UTF-8");
    // Scripts keep "--flag value" in one string, and leave it to the shell to split.
    const std::string_view trimmed = text::trim_left(word);
    const bool several = trimmed.starts_with("--") && trimmed.find_first_of(" \t\n") < trimmed.find('=');
    for (const std::string& piece : several ? split(word) : std::vector{word}) pieces.push_back(piece);
  }
  bool takes_values = false;  // The launcher's name, before any flag, is skipped.
  for (const std::string& piece : pieces) {
    if (piece.starts_with("--")) {
      const std::size_t equals = piece.find('=');
      Entry entry{piece.substr(0, equals), source.name, Node::of_list({})};
      if (equals != std::string::npos)
        entry.value.children.push_back(Node::of_text(piece.substr(equals + 1)));
      source.entries.push_back(std::move(entry));
      takes_values = true;
    } else if (piece.ends_with(".py")) {
      const Node script = Node::of_text(piece.substr(piece.rfind('/') + 1));
      source.entries.push_back({"script", source.name, Node::of_list({script})});
      takes_values = false;
    } else if (takes_values) {
      source.entries.back().value.children.push_back(Node::of_text(piece));
    } else if (!source.entries.empty()) {
      throw bad_input("flags: \"", Node::of_text(piece).brief(), "\" follows no flag");
    }
  }
  if (source.entries.empty()) throw bad_input("flags: none of the words after -- is a --flag");
  for (Entry& entry : source.entries) {
    entry.bare = entry.value.children.empty();
    if (entry.value.children.size() < 2)
      entry.value = entry.bare ? Node::of_flag(true) : Node(entry.value.children[0]);
  }
  return source;
}

std::string guess_script(const Source& flags) {
  const auto find = [&](const std::string& name) -> const Node* {
    const auto found = std::ranges::find(flags.entries, flags.tool->canonical(name), [&](const Entry& entry) {
      return flags.tool->canonical(entry.name);
    });
    return found == flags.entries.end() ? nullptr : &found->value;
  };
  const Node* tokenizer = find("--tokenizer-type");
  // Of the two default tokenizers, only BERT's has no merges.
  const bool wordpiece = tokenizer != nullptr
                             ? tokenizer->text.starts_with("Bert")
                             : find("--vocab-file") != nullptr && find("--merge-file") == nullptr;
  return wordpiece || find("--bert-no-binary-head") != nullptr ? "pretrain_bert.py" : "pretrain_gpt.py";
}

}  // namespace m3d::convert
