// Parsing the command line, for built-in and plugin commands alike.
#pragma once

#include <optional>

#include "core/command/invocation.hpp"

namespace m3d::cli {

/// The command that the user asked for, and its options as written.
struct Request {
  const core::Command* command;
  core::Setting options;
};

/// Returns nothing after printing the help or the version. A bad command line throws.
std::optional<Request> parse_command_line(const std::vector<core::Command>& commands, int argc,
                                          const char* const* argv);

}  // namespace m3d::cli
