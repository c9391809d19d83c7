// Running a command, such as `run` or `eval`, for the command line or for a program that embeds m3d.
#pragma once

#include <m3d/logger.h>

#include <chrono>
#include <m3d/support/io/messages.hpp>
#include <m3d/support/os/launcher.hpp>
#include <span>

#include "core/config/config.hpp"

namespace m3d::core {

using io::Messages;

struct Command;

/// Whoever runs a command: where its results go, and what may stop it. Only `print` must be set.
struct Caller {
  const Installation& installation;
  Messages& messages;
  std::function<void(std::string_view)> print;
  bool prints_to_terminal = false;
  std::function<void(const m3d_record&)> on_metrics;  ///< Of each step and each evaluation, on rank 0.
  std::function<void()> on_training;                  ///< Called by each rank, before its first step.
  std::function<bool()> interrupted;                  ///< Asked by each rank, after each step.
  const std::vector<Command>* commands = nullptr;     ///< All that it offers.
  const Setting* loaded = nullptr;                    ///< A config's file that has been parsed already.
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();  ///< For `run.time_limit`.

  /// A file, or none, with `--set` assignments, over what its `model.from` implies.
  Setting read_config(const char* file, std::span<const char* const> assignments) const;
};

/// A caller's command, with its checked options.
struct Invocation : Caller {
  Setting options;

  /// The config that the options `file` and `set` give.
  Setting written_config() const;
  /// The ranks that a launcher started, or else the threads that `ranks` asks for, or else `threads`.
  os::Launch launch(int threads = 1) const;
};

/// A plugin's command, or else one that is linked in and has `run`.
struct Command {
  ComponentSpec spec;
  void (*run)(const Invocation&) = nullptr;
};

/// A command that is linked in. `toml` declares it under its name, as a manifest would.
Command declare_command(const char* toml, const std::string& name, void (*run)(const Invocation&));

/// `m3d run`.
Command run_command();
/// Creates the command that the invocation's options pick, and serves it while it runs.
void run_plugin_command(Catalog catalog, const Invocation& invocation);

/// `linked`, and then the plugins' commands that have other names.
std::vector<Command> all_commands(std::vector<Command> linked, const Catalog& catalog);

/// Checks the options as written, and runs the command. Messages call each option by `label`, if that is set.
void invoke(const Command& command, Setting written, Catalog catalog, const Caller& caller,
            std::string (*label)(const OptionSpec&) = nullptr);

}  // namespace m3d::core
