// Small files that only their owner can read, by which ranks share data before they are connected.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace m3d::tcp {

/// The copies of one file, which this object's destructor deletes.
class PrivateFile {
 public:
  PrivateFile() = default;
  PrivateFile(PrivateFile&& other) noexcept { copies_.swap(other.copies_); }
  PrivateFile& operator=(PrivateFile&& other) noexcept {
    copies_.swap(other.copies_);
    return *this;
  }
  ~PrivateFile();

  /// Adds a copy, unless its folder cannot be written or keeps nothing private.
  void add_copy(const std::filesystem::path& path, const std::string& contents);
  explicit operator bool() const { return !copies_.empty(); }

 private:
  std::vector<std::filesystem::path> copies_;
};

/// The folders that other ranks may see too.
class SharedFolders {
 public:
  SharedFolders() = default;
  /// Makes `run`, which all ranks are known to share, unless that is empty. `others` need not exist.
  SharedFolders(const std::string& run, const std::vector<std::string>& others);

  /// Writes to the run's folder, or failing that to all others. A name must never be used twice: an NFS
  /// client remembers for up to a minute that a name was absent, or which file it stood for.
  PrivateFile write(const std::string& name, const std::string& contents) const;
  /// Only this user's private files are trusted.
  std::optional<std::string> read(const std::string& name) const;
  /// The contents of those whose names start with `prefix`.
  std::vector<std::string> read_all(const std::string& prefix) const;
  /// Where `write` tries first, for messages.
  std::string describe() const;

 private:
  std::vector<std::filesystem::path> folders_;
  bool first_is_run_ = false;
};

}  // namespace m3d::tcp
