#include "common/corpus/roles.hpp"

#include <set>

#include "common/corpus/card.hpp"
#include "common/documents/names.hpp"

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
  }

  bool holds_records(const std::string& name) const {
    return documents::is_named_records(name) || formats_.claiming(name, "") != nullptr;
  }
  bool holds_data(const std::string& name) const {
    return holds_records(name) || documents::is_named_data(name) || documents::extension(name).empty();
  }
  /// A page such as "evaluation.md" is no split.
  std::optional<m3d_split> split_of(const std::filesystem::path& path) const {
    return documents::split_of_path(holds_data(path.filename()) ? path : path.parent_path());
  }

  /// A dataset is known by a file that only datasets have, or by what most of its bytes are.
  Layout layout() const {
    int64_t all = 0;
    int64_t data = 0;
    int64_t structured = 0;
    for (size_t i = 0; i < paths.size(); ++i) {
      if (documents::is_metadata(paths[i])) continue;
      const std::string name = paths[i].filename();
      const std::string extension = documents::extension(name);
      const bool on_top = !paths[i].has_parent_path();
      if (extension == "parquet" || extension == "arrow" || (on_top && documents::is_named_split(name)))
        return {true, true};
      all += files_[i].size;
      if (holds_data(name)) data += files_[i].size;
      if (holds_records(name) || (holds_data(name) && split_of(paths[i]))) structured += files_[i].size;
    }
    return {2 * data > all, 2 * structured > all};
  }

  std::vector<std::filesystem::path> paths;  ///< Relative to the folder.

 private:
  const std::vector<documents::InputFile>& files_;
  const documents::Formats& formats_;
};

void settle_splits(std::vector<DataFile>& files, bool has_card) {
  std::set<Role> roles;
  for (const DataFile& each : files) {
    if (each.role <= Role::any) roles.insert(each.role);
  }
  // Whoever points at one split's files, and nothing else, has chosen them.
  const bool alone = roles.size() == 1 && !has_card;
  // Beside a whole set of splits, a file such as all.csv may well repeat the held-out rows.
  const bool complete =
      roles.contains(Role::train) && (roles.contains(Role::valid) || roles.contains(Role::test));
  for (DataFile& each : files) {
    if (alone && each.role < Role::any) each.role = Role::any;
    if (complete && each.role == Role::any) each.role = Role::unused;
  }
}

}  // namespace

std::vector<DataFile> assign_roles(std::vector<documents::InputFile> files,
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
    Role role = entries[i].in_config ? Role::any : Role::unused;
    if (layout.has_metadata && documents::is_metadata(view.paths[i])) {
      role = Role::metadata;
    } else if (layout.has_splits && role == Role::any) {
      const std::optional<m3d_split> split =
          entries[i].split ? entries[i].split : view.split_of(view.paths[i]);
      if (split) role = static_cast<Role>(*split);
    }
    found.push_back({std::move(files[i]), role});
  }
  settle_splits(found, carded);
  return found;
}

}  // namespace m3d::corpus
