/// @file
/// Writing a subcommand. Its command line is declared in its manifest, and arrives as options.
///
///     struct Greet {
///       explicit Greet(const m3d::Context& context);
///       void run();
///     };
///     M3D_COMMAND("greet", Greet);
#pragma once

#include <m3d/command.h>

#include <m3d/plugin.hpp>

namespace m3d {
/// Writes a command's results, to standard output or to the program that embeds m3d. It needs ABI 1.1.
inline void print(const Context& command, std::string_view text) {
  call(command.service<m3d_console>(M3D_CONSOLE).print, command.raw(), text.data(), text.size());
}
}  // namespace m3d

namespace m3d::detail {
template <class T>
inline constexpr m3d_command command_table = [] {
  auto table = component_table<m3d_command, T>();
  table.run = [](void* made, const m3d_sink* sink) { return guard(sink, [&] { self<T>(made).run(); }); };
  return table;
}();
}  // namespace m3d::detail

/// Registers a command.
#define M3D_COMMAND(name, ...) M3D_REGISTER(M3D_COMMAND_KIND, name, ::m3d::detail::command_table<__VA_ARGS__>)
