// Errors inside the core, and their passage across the ABI in both directions.
#pragma once

#include <fmt/core.h>
#include <m3d/base.h>

#include <m3d/error.hpp>
#include <string>
#include <utility>

namespace m3d::core {

/// An error with its code, an m3d_status, which decides what callers do and the program's exit status. Its
/// text is only for people, with one finding on each line.
using m3d::Error;

/// For the text of a standard exception that only means "out of memory", one that says so. Otherwise `what`.
std::string explained(const char* what);

template <class... Arguments>
Error bad_input(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  return {M3D_BAD_INPUT, fmt::format(format, std::forward<Arguments>(arguments)...)};
}

template <class... Arguments>
Error failure(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  return {M3D_FAILED, fmt::format(format, std::forward<Arguments>(arguments)...)};
}

/// Collects what a plugin writes to its sink. It allocates nothing until then.
class Reasons {
 public:
  Reasons() = default;
  Reasons(const Reasons&) = delete;
  Reasons& operator=(const Reasons&) = delete;

  const m3d_sink* sink() { return &sink_; }
  std::string text() const { return text_.empty() ? "no reason was given" : text_; }

 private:
  static void write(void* context, const char* message) noexcept {
    std::string& text = static_cast<Reasons*>(context)->text_;
    text += (text.empty() ? "" : "\n") + explained(message);
  }

  std::string text_;
  m3d_sink sink_{this, write};
};

/// An error that has been printed already, by the rank that met it.
struct Reported : Error {
  explicit Reported(m3d_status status) : Error(status, "") {}
};

}  // namespace m3d::core
