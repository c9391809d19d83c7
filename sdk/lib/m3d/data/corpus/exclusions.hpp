// Keeps held-out files, m3d's cache and runs' output out of the training files.
#pragma once

#include <m3d/context.hpp>
#include <m3d/data/documents/inputs.hpp>
#include <map>
#include <optional>
#include <set>

namespace m3d::corpus {

/// Recognises m3d's cache, and the output of this run and of any other.
documents::PathFilter own_output(const Context& context);

/// A set of held-out files. It compares inodes first, then sizes, and contents last.
class HeldOut {
 public:
  explicit HeldOut(std::vector<documents::InputFile> files);

  /// Whether the file is one of them, by any path, or a copy of one.
  bool has(const documents::InputFile& file);
  /// Whether one is compressed or an archive.
  bool has_packed() const { return has_packed_; }
  /// The documents::copy_key() of each.
  const std::set<uint64_t>& copy_keys();

 private:
  std::vector<documents::InputFile> files_;
  bool has_packed_;
  std::set<std::pair<uint64_t, uint64_t>> inodes_;
  // These two hold places in `files_`.
  std::map<int64_t, std::vector<std::size_t>> unread_;  ///< By size.
  std::multimap<uint64_t, std::size_t> by_start_;
  std::optional<std::set<uint64_t>> copy_keys_;
};

/// Removes the files that `held_out` has. Returns those removed.
std::vector<documents::InputFile> remove_held_out(std::vector<documents::InputFile>& files,
                                                  HeldOut& held_out);

/// For ReadOptions::held_out, which finds the copies that are compressed or in an archive. It is empty if no
/// file is.
std::set<uint64_t> packed_copies(const std::vector<documents::InputFile>& files, HeldOut& own,
                                 HeldOut& of_blend);

}  // namespace m3d::corpus
