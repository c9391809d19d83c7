// Tells the name of a Hugging Face repository from a local path.
#pragma once

#include <algorithm>
#include <filesystem>
#include <m3d/support/text/ascii.hpp>
#include <string_view>

namespace m3d::fetch {

/// True for "name" or "owner/name" in the hub's characters, with an optional "@revision".
inline bool is_hub_name(std::string_view text) {
  const auto is_word = [](char c) { return text::is_letter(c) || text::is_digit(c) || c == '_'; };
  const auto is_path = [&](std::string_view path) {
    return !path.empty() && path.size() <= 193 && is_word(path.front()) && is_word(path.back()) &&
           path.find("..") == std::string_view::npos && path.find("--") == std::string_view::npos &&
           path.find("/.") == std::string_view::npos && std::all_of(path.begin(), path.end(), [&](char c) {
             return is_word(c) || c == '-' || c == '.' || c == '/';
           });
  };
  const std::size_t at = text.find('@');
  const std::string_view name = text.substr(0, at);
  return is_path(name) && std::count(name.begin(), name.end(), '/') <= 1 &&
         (at == std::string_view::npos || is_path(text.substr(at + 1)));
}

/// For a path that does not exist: true if the user may have meant the hub, and false if it is a
/// mistyped local path. `written` is the path as typed, and `joined` is where it was looked for.
inline bool may_mean_hub(std::string_view written, const std::filesystem::path& joined) {
  if (!is_hub_name(written)) return false;
  const std::filesystem::path extension = joined.extension();
  for (const char* of_a_file : {".json", ".txt", ".model", ".bpe", ".spm", ".safetensors"}) {
    if (extension == of_a_file) return false;
  }
  std::error_code ignored;
  return written.find('/') == std::string_view::npos || !is_directory(joined.parent_path(), ignored);
}

}  // namespace m3d::fetch
