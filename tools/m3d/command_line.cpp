#include "tools/m3d/command_line.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <m3d/support/text/words.hpp>

#include "core/base/error.hpp"
#include "core/config/config.hpp"
#include "core/config/toml.hpp"

namespace m3d::cli {
namespace {

using core::ComponentSpec;
using core::flag_of;
using core::OptionSpec;
using core::OptionType;
using core::Setting;

constexpr const char* main_examples = R"(Examples:
  m3d run train.toml
  m3d run train.toml --set optimizer.lr=1e-3 --set model.layers=6
  m3d plan train.toml
  m3d plugins gpt

The exit status is 0 for success, 2 for a bad command, config or input, and 1 for a failure while running.)";

/// The name of an option that takes all the words after it as they are.
constexpr std::string_view rest = "--";

void declare(CLI::App& app, const OptionSpec& option) {
  std::string description = option.description;
  if (option.name == rest) {
    app.footer("After --:\n  " + description + "\n\n" + app.get_footer());
    return;
  }
  if (option.type == OptionType::boolean) {
    // A flag that is on by default is turned off as --flag=false.
    app.add_flag(flag_of(option), std::as_const(description))->take_last();
    return;
  }
  if (option.default_value && option.default_value->form != M3D_LIST) {
    description += " Default: " + option.default_value->str() + ".";
  }
  CLI::Option* added = app.add_option(flag_of(option))->description(description)->required(option.required);
  added->type_name(option.positional ? "" : CLI::detail::to_lower(option.type_name()));
  if (option.list && option.positional) added->expected(1, -1)->allow_extra_args();
  added->multi_option_policy(option.list ? CLI::MultiOptionPolicy::TakeAll
                                         : CLI::MultiOptionPolicy::TakeLast);
}

/// The subcommand for a name such as "data show", with the groups above it.
CLI::App& subcommand(CLI::App& root, const std::string& name) {
  CLI::App* app = &root;
  for (const std::string& word : CLI::detail::split(name, ' ')) {
    const auto found = app->get_subcommands([&](const CLI::App* each) { return each->get_name() == word; });
    app->require_subcommand(0, 1);
    if (app != &root)
      app->description(app->get_description() + (app->get_description().empty() ? "Commands: " : ", ") +
                       word);
    app = found.empty() ? app->add_subcommand(word)->footer("") : found.front();
  }
  return *app;
}

/// How many arguments are for the parser: those before `--`, if the command takes the rest itself.
int parsed_count(const std::vector<core::Command>& commands, int argc, const char* const* argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::string line = CLI::detail::join(words, " ") + " ";
  for (const auto& [command, run] : commands) {
    if (line.starts_with(command.name + " ") &&
        std::ranges::count(command.options, rest, &OptionSpec::name) > 0)
      return 1 + static_cast<int>(std::ranges::find(words, rest) - words.begin());
  }
  return argc;
}

Setting written_options(const CLI::App& app, const ComponentSpec& command,
                        const std::vector<std::string>& unparsed) {
  Setting options{.place = {.command_line = true}};
  for (const OptionSpec& option : command.options) {
    Setting values{.form = M3D_LIST, .given = true};
    for (const std::string& text :
         option.name == rest ? unparsed : app.get_option(flag_of(option))->results()) {
      const bool verbatim = option.type == OptionType::string || option.type == OptionType::path;
      Setting& value =
          values.children.emplace_back(verbatim ? Setting::of_text(text) : core::parse_typed_value(text, ""));
      value.given = true;
      value.place = options.place;
    }
    if (!values.children.empty()) options.set(option.name, option.list ? values : values.children.back());
  }
  return options;
}

/// The deepest subcommand that was named, and the words that lead to it.
std::pair<const CLI::App*, std::string> reached(const CLI::App& root) {
  const CLI::App* app = &root;
  std::string words = "m3d";
  while (!app->get_subcommands().empty()) {
    app = app->get_subcommands().front();
    words += " " + app->get_name();
  }
  return {app, words};
}

core::Error refusal(const CLI::App& root, const std::string& reason) {
  const auto [app, words] = reached(root);
  std::vector<std::string> names;
  for (const CLI::App* each : app->get_subcommands({})) names.push_back(each->get_name());
  for (const CLI::Option* each : app->get_options()) names.push_back(each->get_name());
  const std::vector<std::string> extra = root.remaining(true);
  if (extra.empty()) return core::bad_input("{}: {}; see `{} --help`", words, reason, words);
  const std::string near = m3d::nearest(extra.front(), names);
  return core::bad_input(
      "{}: unexpected {}; {}", words, m3d::in_quotes(extra.front()),
      near.empty() ? "see `" + words + " --help`" : "did you mean " + m3d::in_quotes(near) + "?");
}

}  // namespace

std::optional<Request> parse_command_line(const std::vector<core::Command>& commands, int argc,
                                          const char* const* argv) {
  CLI::App root("m3d trains transformer language models.", "m3d");
  root.set_version_flag("--version", core::version());
  root.footer(main_examples);
  std::vector<const CLI::App*> apps;
  for (const auto& [command, run] : commands) {
    CLI::App& app = subcommand(root, command.name);
    app.description(command.description);
    if (!command.examples.empty()) app.footer("Examples:\n  " + CLI::detail::join(command.examples, "\n  "));
    for (const OptionSpec& option : command.options) declare(app, option);
    apps.push_back(&app);
  }
  const int count = parsed_count(commands, argc, argv);
  const std::vector<std::string> unparsed(argv + std::min(count + 1, argc), argv + argc);
  try {
    root.parse(count, argv);
  } catch (const CLI::Success& request) {
    root.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw refusal(root, error.what());
  }
  const CLI::App* chosen = reached(root).first;
  for (std::size_t i = 0; i < commands.size(); ++i) {
    if (apps[i] == chosen) return Request{&commands[i], written_options(*chosen, commands[i].spec, unparsed)};
  }
  throw core::Error(M3D_BAD_INPUT, root.help());
}

}  // namespace m3d::cli
