// The m3d program: finds the command, runs it, and turns its outcome into an exit status.

#include <stdio_ext.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <m3d/support/io/output.hpp>

#include "tools/check/commands.hpp"
#include "tools/describe/command.hpp"
#include "tools/m3d/command_line.hpp"
#include "tools/m3d/signals.hpp"
#include "tools/planner/command.hpp"

namespace m3d::cli {
namespace {

/// An error's text needs memory too. So some is set aside, and given up when the rest runs out.
void reserve_memory_for_errors() {
  static std::atomic<void*> reserve = std::malloc(std::size_t{1} << 20U);
  std::set_new_handler([] {
    std::free(reserve.exchange(nullptr));
    throw std::bad_alloc();
  });
}

void dispatch(int argc, const char* const* argv, core::Messages& messages) {
  // The plugins lie beside the program, so the tree can be moved.
  const core::Installation installation =
      core::find_installation(std::filesystem::canonical("/proc/self/exe").parent_path().parent_path());
  core::Catalog catalog(installation.plugin_folders);
  if (catalog.all().empty()) {
    messages.note("warning: there are no plugins in " + installation.plugin_folders.back() +
                  "; install or move m3d as a whole tree");
  }
  const std::vector<core::Command> commands =
      core::all_commands({core::run_command(), planning::plan_command(), checks::layout_command(),
                          checks::device_command(), checks::plugin_command(), describe::plugins_command()},
                         catalog);
  const core::Caller caller{.installation = installation,
                            .messages = messages,
                            .print = io::write_output,
                            .prints_to_terminal = isatty(STDOUT_FILENO) != 0,
                            .on_training = catch_signals,
                            .interrupted = was_signalled,
                            .commands = &commands};
  const std::optional<Request> request = parse_command_line(commands, argc, argv);
  if (!request) return;

  const std::string& name = request->command->spec.name;
  if (name != "check plugin") name_plugins_that_crash();  // That one reports crashes itself.
  if (name == "run") survive_failed_writes();
  core::invoke(*request->command, request->options, std::move(catalog), caller, core::flag_of);
  // What a plugin has printed is no result of a run, so it may be lost.
  if (name == "run" && std::fflush(stdout) != 0) __fpurge(stdout);
}

}  // namespace
}  // namespace m3d::cli

int main(int argc, char** argv) {
  m3d::cli::fill_closed_streams();
  m3d::cli::reserve_memory_for_errors();
  m3d::os::stop_with_launcher(0);  // A config may give it longer.
  m3d::core::Messages messages;
  try {
    m3d::cli::dispatch(argc, argv, messages);
    if (std::fflush(stdout) != 0)
      throw m3d::core::failure("cannot write to standard output: {}", std::strerror(errno));
    return 0;
  } catch (const m3d::Error& error) {
    if (dynamic_cast<const m3d::core::Reported*>(&error) == nullptr) messages.note(error.what());
    return error.status() == M3D_FAILED ? 1 : 2;
  } catch (const std::exception& error) {
    messages.note(m3d::core::explained(error.what()));
  }
  return 1;
}
