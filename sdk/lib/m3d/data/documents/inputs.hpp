// Expands paths, folders and globs into a list of files, without opening any.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace m3d::documents {

struct InputFile {
  std::filesystem::path path;
  int64_t size = 0;     ///< In bytes; 0 for a pipe.
  bool named = true;    ///< The user named it, so it is an error, not a skip, if it is binary.
  bool pipe = false;    ///< It can be read only once, and its size is unknown.
  uint64_t device = 0;  ///< With `inode`, it tells whether two paths lead to one file.
  uint64_t inode = 0;
};

/// True for a file or folder that is to be left out, although it lies below a folder or matches a glob.
using PathFilter = std::function<bool(const std::filesystem::path& path, bool is_folder)>;

/// Expands files, folders and globs (`*`, `?`, `[a-z]`, `**`), in the order given. A folder's files and a
/// glob's matches are sorted bytewise, and hidden ones are left out. A path that is missing, or a folder
/// or glob with no file, is bad input. An empty file is listed.
std::vector<InputFile> list_inputs(const std::vector<std::string>& paths, const PathFilter& unwanted = {});

/// The folder that `path` is, or else the one that holds all its matches if it is a glob.
std::filesystem::path base_folder(const std::filesystem::path& path);

}  // namespace m3d::documents
