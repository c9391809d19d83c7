/// @file
/// A subcommand of the `m3d` program.
#ifndef M3D_COMMAND_H
#define M3D_COMMAND_H

#include <m3d/plugin.h>

/// The versioned name of m3d_command.
#define M3D_COMMAND_KIND "m3d.command/1"

/// A command. Its name is its words, such as "data show". The host parses the command line from
/// the manifest: the option `append_eod` is `--append-eod`, unless it has `positional = true`.
typedef struct m3d_command {
  M3D_COMPONENT_MEMBERS;
  /// Does the work. Results go to M3D_CONSOLE, and messages through M3D_MESSAGES.
  m3d_status (*run)(void* self, const m3d_sink* sink);
} m3d_command;

/// The versioned name of m3d_console. Only a command gets this service. Since ABI 1.1.
#define M3D_CONSOLE "m3d.console/1"

/// Where a command's results go: standard output, or the program that embeds m3d.
typedef struct m3d_console {
  uint64_t size;  ///< Set by the host.
  /// [any thread, one at a time] Writes and flushes. It fails if the text is lost, as on a full disk.
  m3d_status (*print)(const m3d_context* context, const char* text, uint64_t bytes, const m3d_sink* sink);
  /// 1 if it goes to a terminal, which would obey control characters.
  uint32_t (*is_terminal)(const m3d_context* context);
} m3d_console;

#endif
