// Creates the tokenizer that a command's `--tokenizer` names. It is inline, so it needs no library.
#pragma once

#include <filesystem>
#include <m3d/tokenizer.hpp>

namespace m3d::tokenizer {

/// Creates the tokenizer for an option of type `path` or `string` that holds "bytes", a folder, a
/// file or a hub name.
inline Tokenizer choose(const Context& context, const Option& option) {
  const std::string written = option.raw().written != nullptr ? option.written() : option.text();
  if (written == "bytes") return Tokenizer(context.create_named(M3D_TOKENIZER_KIND, "bytes"));
  std::error_code ignored;
  const std::string path = std::filesystem::exists(option.text(), ignored) ? option.text() : written;
  return Tokenizer(context.create_named(M3D_TOKENIZER_KIND, "auto", {{"path", path}}));
}

}  // namespace m3d::tokenizer
