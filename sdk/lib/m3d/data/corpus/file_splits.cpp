#include <m3d/data/corpus/dataset_card.hpp>
#include <m3d/data/corpus/file_splits.hpp>
#include <m3d/data/documents/names.hpp>
#include <m3d/support/text/decoder.hpp>
#include <map>
#include <set>

namespace m3d::corpus {
namespace {

/// What the names of a folder's files show.
struct Layout {
  bool has_metadata = false;  ///< Files such as README.md describe the others.
  bool has_splits = false;
};

class Folder {
 public:
  Folder(const std::vector<documents::InputFile>& files, const std::filesystem::path& root,
         const documents::Formats& formats)
      : files_(files), formats_(formats) {
    paths.reserve(files.size());
    for (const documents::InputFile& file : files)
      paths.push_back(root.empty() ? file.path : file.path.lexically_relative(root));
    std::optional<std::vector<m3d_split>> shared;
    for (const std::filesystem::path& path : paths) {
      const std::vector<m3d_split> words = words_of(path);
      if (words.empty() || documents::is_metadata(path)) continue;
      if (!shared) shared = words;
      shared->erase(std::ranges::mismatch(*shared, words).in1, shared->end());
    }
    shared_words_ = shared ? shared->size() : 0;
  }

  bool holds_records(const std::string& name) const {
    return documents::is_named_records(name) || formats_.claiming(name, "") != nullptr;
  }
  bool holds_data(const std::string& name) const {
    return holds_records(name) || documents::is_named_data(name) || documents::extension(name).empty();
  }
  /// A word that all paths begin with, as in "pre-training-test.jsonl", is the dataset's name.
  std::optional<m3d_split> split_of(const std::filesystem::path& path) const {
    const std::vector<m3d_split> words = words_of(path);
    return words.empty() ? std::nullopt : std::optional(words[std::min(shared_words_, words.size() - 1)]);
  }

  /// A dataset is mostly data. It has splits if it has a file that only datasets have, or by what most of its
  /// bytes are.
  Layout layout() const {
    int64_t all = 0;
    int64_t data = 0;
    int64_t structured = 0;
    bool typical = false;
    const auto scripts = std::ranges::count(paths, ".py", &std::filesystem::path::extension);
    for (size_t i = 0; i < paths.size(); ++i) {
      const std::string name = paths[i].filename();
      const std::string extension = documents::extension(name);
      if (documents::is_metadata(paths[i]) && extension != "py") continue;
      const bool on_top = !paths[i].has_parent_path();
      typical |=
          extension == "parquet" || extension == "arrow" || (on_top && documents::is_named_split(name));
      // A dataset may have a loading script that is longer than its data. A source tree has more than that.
      if (extension == "py" && on_top && scripts == 1) continue;
      all += files_[i].size;
      if (holds_data(name)) data += files_[i].size;
      if (holds_records(name) || (holds_data(name) && split_of(paths[i]))) structured += files_[i].size;
    }
    return {2 * data > all, 2 * (typical ? data : structured) > all};
  }

  std::vector<std::filesystem::path> paths;  ///< Relative to the folder.

 private:
  /// A page such as "evaluation.md" is no split.
  std::vector<m3d_split> words_of(const std::filesystem::path& path) const {
    return documents::splits_in_path(holds_data(path.filename()) ? path : path.parent_path());
  }

  const std::vector<documents::InputFile>& files_;
  const documents::Formats& formats_;
  size_t shared_words_ = 0;
};

/// `save_to_disk` lists its shards in state.json, and leaves those of an earlier save beside them.
void drop_stale_shards(std::vector<DataFile>& files) {
  std::map<std::filesystem::path, std::string> states;
  for (const DataFile& each : files) {
    if (each.file.path.filename() == "state.json")
      states[each.file.path.parent_path()] = text::read_text_file(each.file.path);
  }
  for (DataFile& each : files) {
    const auto state = states.find(each.file.path.parent_path());
    if (each.use > FileUse::any || each.file.path.extension() != ".arrow" || state == states.end()) continue;
    const auto has = [&](const std::string& word) {
      return state->second.find('"' + word + '"') != std::string::npos;
    };
    if (has("_data_files") && !has(each.file.path.filename())) each.use = FileUse::unused;
  }
}

/// Names alone must not discard most of a corpus.
void refuse_to_lose_most(const std::vector<DataFile>& files) {
  const DataFile* unnamed = nullptr;
  std::array<int64_t, 2> bytes{};  // In a split, and in none.
  for (const DataFile& each : files) {
    if (each.use == FileUse::any && (unnamed == nullptr || each.file.size > unnamed->file.size))
      unnamed = &each;
    if (each.use <= FileUse::any) bytes.at(each.use == FileUse::any ? 1 : 0) += each.file.size;
  }
  if (unnamed == nullptr || bytes[1] <= bytes[0] + bytes[0] / 10) return;
  throw bad_input(
      unnamed->file.path.native(),
      ": the files beside it are named for training and for a held-out split, but ",
      "most of the data is in files like this one, which are named for none; list the files to train on, ",
      "and those to hold out");
}

/// With `declared`, a card or a DatasetDict lists the splits, so a file in none of the three is in another.
void settle_splits(std::vector<DataFile>& files, bool has_card, bool declared) {
  std::set<FileUse> uses;
  for (const DataFile& each : files) {
    if (each.use <= FileUse::any) uses.insert(each.use);
  }
  // If all the files are of one split, the user has picked them, so their names are ignored.
  const bool alone = uses.size() == 1 && !has_card;
  // Beside a complete set of splits, a file such as all.csv may well repeat the held-out rows.
  const bool complete = uses.contains(FileUse::train) &&
                        (declared || uses.contains(FileUse::valid) || uses.contains(FileUse::test));
  if (complete && !declared) refuse_to_lose_most(files);
  for (DataFile& each : files) {
    if (alone && each.use < FileUse::any) each.use = FileUse::any;
    if (complete && each.use == FileUse::any) each.use = FileUse::unused;
  }
}

}  // namespace

std::vector<DataFile> assign_splits(std::vector<documents::InputFile> files,
                                    const std::filesystem::path& folder,
                                    const std::optional<std::string>& config,
                                    const documents::Formats& formats) {
  const Folder view(files, folder, formats);
  const bool carded = config && has_card(folder);
  const Layout layout = carded ? Layout{true, true} : view.layout();
  const std::vector<CardEntry> entries =
      config ? read_card(folder, *config, view.paths) : std::vector<CardEntry>(files.size());
  std::vector<DataFile> found;
  found.reserve(files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    FileUse use = entries[i].in_config ? FileUse::any : FileUse::unused;
    if (layout.has_metadata && documents::is_metadata(view.paths[i])) {
      use = FileUse::metadata;
    } else if (layout.has_splits && use == FileUse::any) {
      const std::optional<m3d_split> split =
          entries[i].split ? entries[i].split : view.split_of(view.paths[i]);
      if (split) use = static_cast<FileUse>(*split);
    }
    found.push_back({std::move(files[i]), use});
  }
  drop_stale_shards(found);
  settle_splits(
      found, carded,
      std::ranges::any_of(entries, [](const CardEntry& entry) { return entry.split.has_value(); }) ||
          std::ranges::count(view.paths, "dataset_dict.json") > 0);
  return found;
}

}  // namespace m3d::corpus
