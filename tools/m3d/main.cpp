// The m3d program: finds the command, runs it, and turns its outcome into an exit status.

#include <m3d/command.h>

#include <algorithm>
#include <cstring>

#include "core/config/resolver.hpp"
#include "core/registry/host.hpp"
#include "core/run/imported_config.hpp"
#include "tools/m3d/command_line.hpp"
#include "tools/m3d/commands.hpp"
#include "tools/m3d/crash.hpp"
#include "tools/m3d/installation.hpp"
#include "tools/m3d/interruption.hpp"
#include "tools/m3d/ranks.hpp"
#include "tools/m3d/sessions.hpp"

namespace m3d::cli {
namespace {

/// Checks the options, which messages then call by their flags.
core::Setting resolve_options(const Request& request, const core::Catalog& catalog) {
  core::ComponentSpec by_flag = *request.command;
  core::Setting written = request.options;
  for (core::OptionSpec& option : by_flag.options) {
    if (core::Setting* value = written.find(option.name)) value->key = flag_of(option);
    option.name = flag_of(option);
  }
  core::Findings findings;
  core::Setting options = core::Resolver(catalog, findings).resolve(written, by_flag, "");
  findings.raise();
  for (const core::OptionSpec& option : request.command->options) {
    if (core::Setting* value = options.find(flag_of(option))) value->key = option.name;
  }
  options.component = request.command;
  options.deferred.clear();  // There is no config to take defaults from.
  return options;
}

void dispatch(int argc, const char* const* argv, core::Messages& messages) {
  const core::Installation installation = find_installation();
  const core::Catalog catalog(installation.plugin_folders);
  if (catalog.all().empty()) {
    messages.note("warning: there are no plugins in " + installation.plugin_folders.back() +
                  "; install or move m3d as a whole tree");
  }
  const std::optional<Request> request = parse_command_line(all_commands(catalog), argc, argv);
  if (!request) return;
  const core::Setting options = resolve_options(*request, catalog);
  const Invocation invocation{installation, options, messages};
  if (request->command->name == "check plugin") return check_plugin_command(invocation);
  name_plugins_that_crash();
  if (request->command->name == "run") return run_command(invocation);
  if (request->command->name == "plan") return plan_command(invocation);
  if (request->command->name == "check layout") return check_layout_command(invocation);
  if (request->command->name == "check device") return check_device_command(invocation);
  if (request->command->name == "plugins") return plugins_command(invocation);

  core::Setting config;
  if (const core::Setting* threads = options.child("threads")) config.set("run", {}).set("threads", *threads);
  Sessions sessions(installation, messages);
  core::Host host(catalog, config, messages);
  host.services[M3D_SESSIONS] = sessions.service();
  try {
    host.create(M3D_COMMAND_KIND, options)->call(&m3d_command::run);
  } catch (const core::Error& error) {
    throw core::Error(error.status(), sessions.reported() ? "" : error.what());
  }
}

}  // namespace

core::Setting Invocation::written_config() const {
  std::vector<std::string> assignments;
  for (const core::Setting& assignment : options.at("set").children) assignments.push_back(assignment.text);
  return core::with_imported_defaults(installation, core::read_config(options.at("file").text, assignments),
                                      messages);
}

void Invocation::warn_about(const core::Catalog& catalog) const { cli::warn_about(catalog, messages); }

Launch Invocation::launch(int threads) const {
  const core::Setting* asked = options.child("ranks");
  return choose_launch(asked != nullptr ? asked->integer : 0, threads);
}

Launch choose_launch(int64_t asked, int threads) {
  Launch found = detect_launch();
  if (found.ranks == 1) return {"threads", 0, asked != 0 ? static_cast<int>(asked) : threads, 0};
  if (asked != 0 && asked != found.ranks) {
    throw core::bad_input("--ranks is {}, but {} started {} ranks; leave it out", asked, found.launcher,
                          found.ranks);
  }
  return found;
}

int fewest_ranks(const core::Setting& written) {
  int64_t ranks = 1;
  for (const char* key : {"parallel.tensor", "parallel.pipeline"}) {
    if (const core::Setting* size = written.find(key)) ranks *= std::clamp<int64_t>(size->integer, 1, 4096);
  }
  return static_cast<int>(ranks);
}

}  // namespace m3d::cli

int main(int argc, char** argv) {
  m3d::cli::fill_closed_streams();
  m3d::cli::stop_with_launcher(0);  // A config may give it longer.
  m3d::core::Messages messages;
  try {
    m3d::cli::dispatch(argc, argv, messages);
    if (std::fflush(stdout) != 0)
      throw m3d::core::failure("cannot write to standard output: {}", std::strerror(errno));
    return 0;
  } catch (const m3d::core::Error& error) {
    if (*error.what() != '\0') messages.note(error.what());
    return error.status() == M3D_FAILED ? 1 : 2;
  } catch (const std::exception& error) {
    messages.note(m3d::core::explained(error.what()));
  }
  return 1;
}
