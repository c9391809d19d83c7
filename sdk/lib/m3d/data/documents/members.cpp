#include <m3d/data/documents/formats.hpp>
#include <m3d/data/documents/members.hpp>
#include <m3d/data/documents/names.hpp>

namespace m3d::documents {
namespace {

/// More than this before the first other member is no dataset's metadata.
constexpr size_t most_metadata_bytes = size_t{8} << 20;

/// A member's path without the folder that was packed, whose name is the dataset's unless it is just a
/// split's.
std::filesystem::path inside_dataset(const std::filesystem::path& member) {
  std::filesystem::path path = member.lexically_normal().relative_path();
  if (!path.has_parent_path() || is_named_split(path.begin()->native() + ".txt")) return path;
  return path.lexically_relative(*path.begin());
}

}  // namespace

std::unique_ptr<Stream> Members::next(Counts& counts) {
  while (!ended_ && (waiting_.empty() || !is_dataset_)) {
    std::unique_ptr<Stream> member = archive_.next_member(counts);
    ended_ = !member;
    if (member) admit(std::move(member), counts);
  }
  if (waiting_.empty()) return nullptr;
  std::unique_ptr<Stream> first = std::move(waiting_.front());
  waiting_.pop_front();
  return first;
}

void Members::admit(std::unique_ptr<Stream> member, Counts& counts) {
  const std::string name = member->name();
  const std::filesystem::path path =
      inside_dataset(name.substr(name_bytes_ + 1, name.size() - name_bytes_ - 2));
  if (is_metadata(path) && is_dataset_.value_or(false)) return counts.metadata_files.add(name);
  if (is_metadata(path) && !is_dataset_) {
    const std::string_view bytes = member->peek(most_metadata_bytes + 1);
    copied_bytes_ += bytes.size() + sizeof(Stream) + name.size();
    if (copied_bytes_ <= most_metadata_bytes) return waiting_.push_back(open_bytes(name, bytes));
  }
  const bool records =
      is_named_records(name) || (options_.formats && options_.formats->claiming(name, "") != nullptr);
  const bool of_dataset =
      records || is_named_split(path) || (is_named_data(name) && split_of_path(path.parent_path()));
  if (!is_dataset_) {
    is_dataset_ = of_dataset || (is_named_data(name) && split_of_path(path));
    for (; *is_dataset_ && !waiting_.empty(); waiting_.pop_front())
      counts.metadata_files.add(waiting_[0]->name());
  }
  const std::optional<m3d_split> split = of_dataset || *is_dataset_ ? split_of_path(path) : std::nullopt;
  if (split && options_.split && split != options_.split) return counts.other_splits.add(name);
  waiting_.push_back(std::move(member));
}

}  // namespace m3d::documents
