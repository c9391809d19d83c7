// Resolves an option that lists paths, URLs and names into local files.
#pragma once

#include <array>
#include <m3d/context.hpp>
#include <m3d/data/corpus/file_splits.hpp>
#include <m3d/data/documents/document.hpp>
#include <m3d/data/fetch/named.hpp>

namespace m3d::corpus {

using Files = std::vector<documents::InputFile>;

/// "a.txt" or "a.txt and 3 more files". There must be one.
std::string list_briefly(const Files& files);

/// Downloads the data files of the hub's "owner/name" or "owner/name:config", and returns their folder.
std::filesystem::path fetch_dataset(const Context& context, const std::string& written);

/// Which entries Sources accepts besides paths and URLs. A local path always comes first.
struct SourceRules {
  static constexpr const char* any_download = "*";

  std::string download;  ///< The download plugin whose names it accepts, or `any_download`, or none.
  /// Whether the names of a folder's files give their splits, "owner/name" names a dataset of the hub, and
  /// ":config" may follow either. Otherwise every file of a folder is data.
  bool finds_splits = true;
};

class Sources {
 public:
  Sources(const Context& context, const Option& paths, const SourceRules& rules = {});

  /// The first entry as the user wrote it, and how many follow.
  const std::string& name() const { return name_; }
  /// The last part of the first entry.
  std::string short_name() const;
  bool is_one_download() const { return entries_.size() == 1 && entries_[0].kind == Kind::download; }

  /// Throws bad input if a local path is missing, or if all files are empty. It downloads nothing.
  void check() const;

  /// Each of these downloads what is remote, and lists files in order. What is no data is left out, with a
  /// note: a dataset card and other metadata, runs' folders and the cache.
  Files files(const std::string& checksum = {}) const;
  /// By m3d_split. Files that no name gives a split are for training.
  std::array<Files, 3> splits(const std::string& checksum = {}) const;
  /// For an option that gives one held-out split. Of a dataset with several, it takes that one. It notes
  /// nothing if `quietly`.
  Files held_out(m3d_split split, bool quietly = false) const;
  /// Those that a command's option `split` asks for. It tells `read`, for the files inside archives.
  Files chosen(documents::ReadOptions& read) const;

 private:
  enum class Kind : uint8_t { local, download, hub };
  struct Entry {
    Kind kind;
    std::string source;
    std::string config;
    std::string as_local;                       ///< Where a hub's name was looked for first.
    std::optional<fetch::NamedDownload> named;  ///< For a download that is no URL.

    /// `source`, for messages.
    std::string name() const;
  };

  Entry entry_for(const Option& path, const std::string& download) const;
  /// An entry's data files.
  std::vector<DataFile> list(const Entry& entry, const std::string& checksum, bool quietly) const;

  Context context_;
  bool finds_splits_;
  std::vector<Entry> entries_;
  std::string name_;
};

}  // namespace m3d::corpus
