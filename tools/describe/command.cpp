// `m3d plugins`: what the manifests offer.

#include "tools/describe/command.hpp"

#include <algorithm>
#include <m3d/support/text/words.hpp>

#include "core/train/ranks.hpp"
#include "plugins.toml.hpp"
#include "tools/describe/describe.hpp"

namespace m3d::describe {
namespace {

Json options_json(const std::vector<OptionSpec>& options) {
  Json all = Json::object();
  for (const OptionSpec& option : options) {
    Json& entry = all[option.name];
    entry = {{"type", option.type_name()},
             {"accepts", option.expectation()},
             {"description", option.description},
             {"required", option.required}};
    if (option.default_value) entry["default"] = core::json_of(*option.default_value);
    if (!option.default_from.empty()) entry["default_from"] = option.default_from;
    if (!option.options.empty()) entry["options"] = options_json(option.options);
  }
  return all;
}

void print_options(const std::vector<OptionSpec>& options, const std::string& indent) {
  for (const OptionSpec& option : options) {
    std::string state = option.required && option.default_from.empty() ? " (required)" : "";
    if (option.default_value) state = " = " + option.default_value->str();
    if (!option.default_from.empty()) state = " (default: " + listed(option.default_from) + ")";
    fmt::print("{0}{1}{2}\n{0}    {3}\n{0}    Takes {4}.\n", indent, option.name, state, option.description,
               option.expectation());
    print_options(option.options, indent + "    ");
  }
}

void explain(const ComponentSpec& spec, const std::vector<OptionSpec>& schema) {
  fmt::print("{} {}: {}\n  in {}\n", spec.kind, spec.name,
             spec.unusable.empty() ? spec.description : spec.unusable, spec.folder);
  if (!spec.provides.children.empty()) fmt::print("  provides {}\n", spec.provides.str());
  if (spec.reads && !spec.reads->empty()) fmt::print("  reads {} from above\n", listed(*spec.reads, "and"));
  if (!spec.settings.empty()) fmt::print("  reads the settings {}\n", listed(spec.settings, "and"));
  fmt::print("\n");
  std::vector<OptionSpec> options;
  for (const OptionSpec& section : schema) {
    if (section.kind == spec.kind && section.slot == spec.provided("slot")) options = section.options;
  }
  std::erase_if(options, [](const OptionSpec& option) { return option.name == "type"; });
  options.insert(options.end(), spec.options.begin(), spec.options.end());
  print_options(options, "  ");
  fmt::print(options.empty() ? fmt::runtime("  It has no options.\n\n") : fmt::runtime("\n"));
}

void list(const std::vector<const ComponentSpec*>& specs) {
  std::size_t width = 0;
  for (const ComponentSpec* spec : specs) width = std::max(width, spec->name.size());
  std::string kind;
  for (const ComponentSpec* spec : specs) {
    if (spec->kind != kind) fmt::print("{}\n", kind = spec->kind);
    fmt::print("  {:{}}  {}\n", spec->name, width,
               spec->unusable.empty() ? spec->description : "UNUSABLE: " + spec->unusable);
  }
}

void plugins_main(const core::Invocation& invocation) {
  const std::vector<OptionSpec>& schema = invocation.installation.schema;
  const core::Catalog catalog(invocation.installation.plugin_folders);
  core::warn_about(catalog, invocation.messages);
  const core::Setting* given = invocation.options.child("name");
  if (const core::Setting* format = invocation.options.child("format")) {
    if (given != nullptr || invocation.options.at("json").integer != 0)
      throw core::bad_input(
          "m3d plugins: --format describes everything, so it takes neither a name nor --json");
    if (format->text == "schema") return invocation.print(core::json_text(json_schema(schema, catalog)));
    const auto write = format->text == "bash" ? bash_completion : markdown_reference;
    return invocation.print(write(schema, catalog, *invocation.commands));
  }
  const std::string name = given != nullptr ? given->text : "";
  const auto section = std::ranges::find(schema, name, &OptionSpec::name);

  std::vector<const ComponentSpec*> matches;
  std::vector<std::string> names;
  for (const ComponentSpec& spec : catalog.all()) {
    const bool fits_section =
        section != schema.end() && section->kind == spec.kind && section->slot == spec.provided("slot");
    if (name.empty() || name == spec.name || name == spec.kind || fits_section) matches.push_back(&spec);
    names.insert(names.end(), {spec.name, spec.kind});
  }
  if (!name.empty() && matches.empty() && section == schema.end()) {
    const std::string near = nearest(name, names);
    throw core::bad_input(
        "no plugin, kind or section is called {}; {}", in_quotes(name),
        near.empty() ? "`m3d plugins` lists them" : "did you mean " + in_quotes(near) + "?");
  }
  std::ranges::stable_sort(matches, {}, &ComponentSpec::kind);

  if (invocation.options.at("json").integer != 0) {
    Json all = Json::array();
    for (const ComponentSpec* spec : matches) {
      all.push_back({{"kind", spec->kind},
                     {"name", spec->name},
                     {"path", spec->folder},
                     {"description", spec->description},
                     {"options", options_json(spec->options)}});
      if (!spec->unusable.empty()) all.back()["unusable"] = spec->unusable;
    }
    return invocation.print(core::json_text(all));
  }
  if (section != schema.end()) {
    fmt::print("[{}]: {}\n\n", section->name, section->description);
    print_options(section->options, "  ");
    fmt::print("\n");
  }
  for (const ComponentSpec* spec : matches) {
    if (spec->name == name) explain(*spec, schema);
  }
  std::erase_if(matches, [&](const ComponentSpec* spec) { return spec->name == name; });
  list(matches);
}

}  // namespace

core::Command plugins_command() { return core::declare_command(plugins_toml, "plugins", plugins_main); }

}  // namespace m3d::describe
