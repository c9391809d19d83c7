// What a command prints as its result.
#pragma once

#include <cerrno>
#include <cstdio>
#include <m3d/error.hpp>
#include <string_view>
#include <system_error>

namespace m3d::io {

/// Writes to standard output and flushes it. Throws a failure if this write or an earlier one was lost.
inline void write_output(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0 ||
      std::ferror(stdout) != 0) {
    throw failure("cannot write to standard output: ", std::generic_category().message(errno));
  }
}

}  // namespace m3d::io
