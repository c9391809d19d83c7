#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <m3d/data/documents/inputs.hpp>
#include <m3d/support/io/file.hpp>
#include <set>
#include <span>

namespace m3d::documents {
namespace {

namespace fs = std::filesystem;

bool has_wildcard(const std::string& text) { return text.find_first_of("*?[") != std::string::npos; }

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path.empty() ? "." : path, ignored);
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

/// The names in `folder` that match `pattern`, in which only a dot matches a leading dot.
std::vector<std::string> matching_names(const fs::path& folder, const std::string& pattern) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::string name = entry->path().filename().string();
    if (fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD) == 0) names.push_back(std::move(name));
  }
  if (error) throw io::file_error(folder, "list", error.value());
  std::sort(names.begin(), names.end());
  return names;
}

/// The files of one path or glob.
class Listing {
 public:
  explicit Listing(const PathFilter& unwanted) : unwanted_(unwanted) {}

  void add(const fs::path& path, bool named) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) throw io::file_error(path, "read", errno);
    if (!named && unwanted_ && unwanted_(path, S_ISDIR(status.st_mode))) return;
    if (S_ISDIR(status.st_mode)) {
      // Links can lead to a folder twice, or in a circle.
      if (!folders_.emplace(status.st_dev, status.st_ino).second) return;
      for (const std::string& name : matching_names(path, "*")) add(path / name, false);
    } else if (S_ISREG(status.st_mode) || named) {
      files_.push_back({path, status.st_size, named, !S_ISREG(status.st_mode), status.st_dev, status.st_ino});
    }
  }

  /// `matched` says that a wildcard led to `base`.
  void add_matches(const fs::path& base, std::span<const fs::path> parts, bool matched) {
    if (parts.empty()) return add(base, false);
    if (!is_folder(base) || (matched && unwanted_ && unwanted_(base, true))) return;
    const fs::path& part = parts.front();
    if (part == "**") {
      add_matches(base, parts.subspan(1), matched);
      for (const std::string& name : matching_names(base, "*")) {
        if (!fs::is_symlink(base / name)) add_matches(base / name, parts, true);
      }
    } else if (is_present(base / part)) {
      add_matches(base / part, parts.subspan(1), matched);
    } else if (has_wildcard(part)) {
      for (const std::string& name : matching_names(base, part))
        add_matches(base / name, parts.subspan(1), true);
    }
  }

  std::vector<InputFile> sorted() && {
    std::sort(files_.begin(), files_.end(),
              [](const InputFile& a, const InputFile& b) { return a.path.native() < b.path.native(); });
    const auto same = [](const InputFile& a, const InputFile& b) { return a.path == b.path; };
    files_.erase(std::unique(files_.begin(), files_.end(), same), files_.end());
    return std::move(files_);
  }

 private:
  const PathFilter& unwanted_;
  std::vector<InputFile> files_;
  std::set<std::pair<dev_t, ino_t>> folders_;
};

std::vector<InputFile> list_one(const fs::path& path, const PathFilter& unwanted) {
  if (path.empty()) throw bad_input("a path to data is empty");
  Listing listing(unwanted);
  const bool is_glob = has_wildcard(path) && !is_present(path);
  if (is_glob) {
    std::vector<fs::path> parts(path.begin(), path.end());
    if (parts.back() == "**") parts.back() = "*";
    listing.add_matches({}, parts, false);
  } else if (!is_present(path) && is_present(path.native() + ".idx")) {
    throw bad_input(
        path.native(),
        ": this is the prefix of token ids, not text; to train on them, set data.type = \"indexed\"");
  } else {
    listing.add(path, true);
  }
  std::vector<InputFile> files = std::move(listing).sorted();
  if (files.empty()) {
    throw bad_input(path.string(), is_glob ? ": no file matches this pattern"
                                           : ": the folder is empty, or holds only hidden files");
  }
  return files;
}

}  // namespace

std::vector<InputFile> list_inputs(const std::vector<std::string>& paths, const PathFilter& unwanted) {
  std::vector<InputFile> all;
  for (const std::string& path : paths) {
    for (InputFile& file : list_one(path, unwanted)) all.push_back(std::move(file));
  }
  return all;
}

fs::path base_folder(const fs::path& path) {
  fs::path base = path;
  while (!base.empty() && !is_folder(base)) base = base.parent_path();
  return base;
}

}  // namespace m3d::documents
