// The reference of all options, components and commands, in Markdown.
#include <m3d/support/text/words.hpp>
#include <map>

#include "tools/describe/describe.hpp"

namespace m3d::describe {
namespace {

/// A manifest's words as one line of plain text, which may stand in a table's cell.
std::string escaped(std::string_view text) {
  std::string plain;
  for (const char c : text) {
    if (std::string_view("\\`*_[]<>|&#~").find(c) != std::string_view::npos) plain += '\\';
    plain += c == '\n' || c == '\r' ? ' ' : c;
  }
  return plain;
}

std::string default_of(const OptionSpec& option) {
  if (!option.default_from.empty()) return "from " + listed(option.default_from);
  if (option.default_value) return option.default_value->str();
  return option.required ? "required" : "";
}

std::string rows(const std::vector<OptionSpec>& options, const std::string& prefix, bool as_flags) {
  std::string text;
  for (const OptionSpec& option : options) {
    const std::string name = prefix + (as_flags ? core::flag_of(option) : option.name);
    text += fmt::format("| {} | {} | {} | {} |\n", escaped(name), escaped(option.expectation()),
                        escaped(default_of(option)), escaped(option.description));
    text += rows(option.options, name + ".", false);
  }
  return text;
}

std::string entry(const std::string& title, const std::string& description,
                  const std::vector<OptionSpec>& options, bool as_flags = false) {
  std::string head = fmt::format("\n### {}\n\n{}\n", escaped(title), escaped(description));
  if (options.empty()) return head;
  return head + "\n| Option | Takes | Default | Meaning |\n|---|---|---|---|\n" + rows(options, "", as_flags);
}

}  // namespace

std::string markdown_reference(const std::vector<OptionSpec>& sections, const core::Catalog& catalog,
                               const std::vector<core::Command>& commands) {
  std::string text = fmt::format(
      "# Options\n\nMade from the manifests of {} by `m3d plugins --format markdown`.\n\n"
      "## Sections of train.toml\n\nA section that picks a component also takes that component's options.\n",
      core::version());
  for (const OptionSpec& section : sections)
    text += entry("[" + section.name + "]", section.description, section.options);
  text += "\n## Commands\n";
  for (const auto& [command, run] : commands)
    text += entry("m3d " + command.name, command.description, command.options, true);
  std::map<std::string, std::string> kinds;
  for (const ComponentSpec& spec : catalog.all()) {
    if (spec.kind == "command" || !spec.unusable.empty()) continue;
    const std::string slot = spec.provided("slot");
    kinds[spec.kind + (slot.empty() ? "" : ", slot " + slot)] +=
        entry(spec.name, spec.description, spec.options);
  }
  for (const auto& [kind, entries] : kinds) text += fmt::format("\n## Kind {}\n{}", escaped(kind), entries);
  return text;
}

}  // namespace m3d::describe
