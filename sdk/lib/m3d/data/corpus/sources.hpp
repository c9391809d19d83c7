// From an option that lists paths, URLs and names to local files.
#pragma once

#include <array>
#include <m3d/context.hpp>
#include <m3d/data/corpus/roles.hpp>
#include <m3d/data/documents/document.hpp>

namespace m3d::corpus {

using Files = std::vector<documents::InputFile>;

/// "a.txt" or "a.txt and 3 more files". There must be one.
std::string list_briefly(const Files& files);

/// Downloads the data files of the hub's "owner/name" or "owner/name:config", and returns their folder.
std::filesystem::path fetch_dataset(const Context& context, const std::string& written);

class Sources {
 public:
  /// An entry such as "owner/name" that is no local path names a dataset of the hub, and ":config" may follow
  /// it or a folder. With `dump_names`, one such as "simplewiki" names a Wikipedia dump.
  Sources(const Option& paths, bool dump_names);
  /// For a dataset with a layout of its own: every file of a folder is data. An entry that is no local path,
  /// and for which `is_name` is true, names a download.
  Sources(const Option& paths, bool (*is_name)(std::string_view));

  /// The first entry as the user wrote it, and how many follow.
  const std::string& name() const { return name_; }
  /// The last part of the first entry.
  std::string short_name() const;
  bool is_one_download() const { return entries_.size() == 1 && entries_[0].kind == Kind::download; }

  /// Throws bad input if a local path is missing, or if all files are empty. It downloads nothing.
  void check() const;

  /// Each of these downloads what is remote, and lists files in order. What is no data is left out, with a
  /// note: a dataset's card and metadata, runs' folders and the cache.
  Files files(const Context& context, std::string_view checksum = {}) const;
  /// By m3d_split. Files that no name gives a split are for training.
  std::array<Files, 3> splits(const Context& context, std::string_view checksum = {}) const;
  /// For an option that gives one held-out split. Of a dataset with several, it takes that one. It notes
  /// nothing if `quietly`.
  Files held_out(const Context& context, m3d_split split, bool quietly = false) const;
  /// Those that a command's option `split` asks for. It tells `read`, for the files inside archives.
  Files chosen(const Context& context, documents::ReadOptions& read) const;

 private:
  enum class Kind : uint8_t { local, download, hub };
  struct Entry {
    Kind kind;
    std::string source;
    std::string config;
    std::string as_local;  ///< Where a hub's name was looked for first.

    /// `source`, for messages.
    std::string name() const;
  };

  Sources(const Option& paths, bool (*is_name)(std::string_view), bool finds_datasets);
  Entry entry_for(const Option& path, bool (*is_name)(std::string_view)) const;
  /// An entry's data files.
  std::vector<DataFile> list(const Context& context, const Entry& entry, std::string_view checksum,
                             bool quietly) const;

  bool finds_datasets_;
  std::vector<Entry> entries_;
  std::string name_;
};

}  // namespace m3d::corpus
