#include "core/command/invocation.hpp"

#include "core/config/resolver.hpp"
#include "core/config/toml.hpp"
#include "core/train/imported_config.hpp"
#include "core/train/ranks.hpp"

namespace m3d::core {
namespace {

Setting resolve_options(const ComponentSpec& command, Setting written, const Catalog& catalog,
                        std::string (*label)(const OptionSpec&)) {
  const auto label_of = [&](const OptionSpec& option) {
    return label != nullptr ? label(option) : option.name;
  };
  ComponentSpec labelled = command;
  for (OptionSpec& option : labelled.options) {
    if (Setting* value = written.find(option.name)) value->key = label_of(option);
    option.name = label_of(option);
  }
  Findings findings;
  Setting options = Resolver(catalog, findings).resolve(written, labelled, "");
  findings.raise();
  for (const OptionSpec& option : command.options) {
    if (Setting* value = options.find(label_of(option))) value->key = option.name;
  }
  options.component = &command;
  options.deferred.clear();  // There is no config to take defaults from.
  return options;
}

}  // namespace

Setting Caller::read_config(const char* file, std::span<const char* const> assignments) const {
  Setting written = file == nullptr ? Setting{.place = {.source = "m3d", .command_line = true}}
                    : loaded != nullptr && loaded->place.source == file ? *loaded
                                                                        : parse_toml_file(file);
  for (const char* assignment : assignments) apply_override(written, assignment);
  return with_imported_defaults(installation, std::move(written), messages);
}

Setting Invocation::written_config() const {
  std::vector<const char*> assignments;
  for (const Setting& assignment : options.at("set").children) assignments.push_back(assignment.text.c_str());
  return read_config(options.at("file").text.c_str(), assignments);
}

os::Launch Invocation::launch(int threads) const {
  const Setting* asked = options.child("ranks");
  return choose_launch(asked != nullptr ? asked->integer : 0, threads);
}

Command declare_command(const char* toml, const std::string& name, void (*run)(const Invocation&)) {
  Command command{{"command", name}, run};
  parse_component(parse_toml(toml, {"commands.toml"}).at(name), command.spec);
  return command;
}

std::vector<Command> all_commands(std::vector<Command> linked, const Catalog& catalog) {
  for (const ComponentSpec* spec : catalog.of_kind("command")) {
    if (std::ranges::none_of(linked, [&](const Command& other) { return other.spec.name == spec->name; }))
      linked.push_back({*spec});
  }
  return linked;
}

void invoke(const Command& command, Setting written, Catalog catalog, const Caller& caller,
            std::string (*label)(const OptionSpec&)) {
  const Invocation invocation{caller, resolve_options(command.spec, std::move(written), catalog, label)};
  if (command.run != nullptr) return command.run(invocation);
  run_plugin_command(std::move(catalog), invocation);
}

}  // namespace m3d::core
