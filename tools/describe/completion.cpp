// The script is a table from what was typed to the words that may follow, and one function that looks there.

#include <map>
#include <set>
#include <sstream>

#include "tools/describe/describe.hpp"

namespace m3d::describe {
namespace {

/// By the words of a command, those and a flag, "--set", or "--set KEY=".
using Table = std::map<std::string, std::set<std::string>>;

/// `--set model.position.base` is deep enough, and components may nest for ever.
constexpr int deepest_key = 3;

// It avoids compgen, which would expand the words.
constexpr const char* completer = R"sh(
_m3d() {
  local line=${COMP_LINE:0:COMP_POINT} command='' word
  local -a typed words=()
  read -ra typed <<<"$line"
  [[ $line == *[[:space:]] ]] && typed+=('')
  COMPREPLY=()
  ((${#typed[@]} > 1)) || return 0
  local current=${typed[-1]} previous=${typed[-2]}
  for word in "${typed[@]:1:${#typed[@]}-2}"; do
    [[ $word != -* ]] && _m3d_words "${command:+$command }$word" || break
    command=${command:+$command }$word
  done
  if [[ $previous == --set && $current == *=* ]]; then
    _m3d_words "--set ${current%%=*}=" || return 0
    word=${current%%=*}=
    current=${current#*=}
    [[ $COMP_WORDBREAKS == *=* ]] && word=''
  else
    word=''
    if [[ $previous == --set ]]; then
      _m3d_words --set
      compopt -o nospace 2>/dev/null
    else
      _m3d_words "$command $previous" || _m3d_words "$command"
    fi
  fi
  local each
  for each in "${words[@]}"; do
    [[ $each == "$current"* && ($each != -* || $current == -*) ]] || continue
    printf -v each %q "$each"
    COMPREPLY+=("$word$each")
  done
}
complete -o default -F _m3d m3d
)sh";

std::string quoted(const std::string& word) {
  std::string text = "'";
  for (const char c : word) text += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return text + "'";
}

std::set<std::string> values_of(const OptionSpec& option, const core::Catalog& catalog) {
  if (option.type == OptionType::boolean || option.type == OptionType::flags) return {"false", "true"};
  std::set<std::string> values;
  for (const core::Setting& choice : option.choices)
    values.insert(choice.form == M3D_TEXT ? choice.text : choice.str());
  if (option.type != OptionType::component) return values;
  for (const ComponentSpec* picked : candidates(option, catalog)) values.insert(picked->name);
  if (!option.automatic.empty()) values.insert(option.automatic);
  return values;
}

void add_command(Table& table, const ComponentSpec& command, const core::Catalog& catalog) {
  std::string typed;
  std::istringstream words(command.name);
  for (std::string word; words >> word; typed += (typed.empty() ? "" : " ") + word)
    table[typed].insert({word, "--help"});
  table[typed].insert("--help");
  for (const OptionSpec& option : command.options) {
    if (option.positional) {
      table[typed].merge(values_of(option, catalog));
      continue;
    }
    table[typed].insert(core::flag_of(option));
    if (option.type != OptionType::boolean)
      table[typed + " " + core::flag_of(option)] = values_of(option, catalog);
  }
}

void add_key(Table& table, const std::string& path, const OptionSpec& option, const core::Catalog& catalog,
             int depth) {
  const auto add = [&](const std::string& key, const std::set<std::string>& values) {
    table["--set"].insert(key + "=");
    if (!values.empty()) table["--set " + key + "="].insert(values.begin(), values.end());
  };
  if (!option.keys.empty()) {
    for (const ComponentSpec* key : catalog.of_kind(option.keys))
      add(path + "." + key->name, values_of(option, catalog));
    return;
  }
  if (option.type != OptionType::table) add(depth == 1 ? path + ".type" : path, values_of(option, catalog));
  if (depth == deepest_key || option.list) return;
  for (const std::string& flag : option.flags) add(fmt::format("{}.{}", path, flag), {"false", "true"});
  for (const OptionSpec& key : option.options) add_key(table, path + "." + key.name, key, catalog, depth + 1);
  if (option.type != OptionType::component) return;
  for (const ComponentSpec* picked : candidates(option, catalog)) {
    for (const OptionSpec& key : picked->options)
      add_key(table, path + "." + key.name, key, catalog, depth + 1);
  }
}

}  // namespace

std::string bash_completion(const std::vector<OptionSpec>& sections, const core::Catalog& catalog,
                            const std::vector<core::Command>& commands) {
  Table table{{"", {"--version"}}};
  for (const core::Command& command : commands) add_command(table, command.spec, catalog);
  for (const OptionSpec& section : sections) add_key(table, section.name, section, catalog, 1);
  for (const ComponentSpec& spec : catalog.all()) {
    if (spec.kind != "command") table["plugins"].insert({spec.kind, spec.name});
  }
  std::string script = "# Made by `m3d plugins --format bash`.\n_m3d_words() {\n  case $1 in\n";
  for (const auto& [typed, words] : table) {
    script += fmt::format("    {}) words=(", quoted(typed));
    for (const std::string& word : words) script += " " + quoted(word);
    script += " ) ;;\n";
  }
  return script + "    *) return 1 ;;\n  esac\n}\n" + completer;
}

}  // namespace m3d::describe
