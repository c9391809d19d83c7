// A repository in the cache that huggingface_hub fills. m3d only reads there.
//
//   models--owner--name/refs/main                   The commit that a revision last meant
//                       blobs/<ETag>                The files' contents
//                       snapshots/<commit>/<path>   Links to those that were asked for
//                       trees/<commit>.json         All of a commit's files, after a snapshot_download
#pragma once

#include <m3d/context.hpp>
#include <m3d/data/fetch/checksum.hpp>
#include <optional>
#include <vector>

namespace m3d::fetch {

class HubCache {
 public:
  /// `entry` is the name of the repository's folder.
  explicit HubCache(const std::string& entry);

  const std::filesystem::path& folder() const { return folder_; }
  bool has_repository() const;
  /// Empty if the revision has no snapshot.
  std::string commit_of(const std::string& revision) const;

  /// The paths of all files that the commit has on the hub, if those are known.
  std::optional<std::vector<std::string>> tree(const std::string& commit) const;
  /// The paths of those that are here.
  std::vector<std::string> snapshot(const std::string& commit) const;

  struct File {
    std::filesystem::path path;
    Checksum checksum;  ///< None where the cache was made without links.

    /// Gives `target` these contents, unless they do not match the checksum.
    bool share(const Context& context, const std::filesystem::path& target) const;
  };
  std::optional<File> find(const std::string& commit, const std::string& path) const;
  /// A file that another commit has too.
  std::optional<File> find(const Checksum& checksum) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace m3d::fetch
