#include <m3d/data/fetch/download.hpp>
#include <m3d/data/fetch/environment.hpp>
#include <m3d/data/fetch/hub_cache.hpp>
#include <m3d/support/text/ascii.hpp>
#include <nlohmann/json.hpp>

namespace m3d::fetch {
namespace {

namespace fs = std::filesystem;

/// Configs and vocabularies are copied: people edit them, and must not change the other cache by that.
constexpr uintmax_t largest_copy = uintmax_t{64} << 20;

}  // namespace

HubCache::HubCache(const std::string& entry) : folder_(hub_cache_folder()) {
  if (!folder_.empty()) folder_ /= entry;
}

bool HubCache::has_repository() const { return !folder_.empty() && is_present(folder_ / "snapshots"); }

std::string HubCache::commit_of(const std::string& revision) const {
  const fs::path ref = folder_ / "refs" / revision;
  const std::string commit = is_readable(ref) ? std::string(text::trim(read_if_present(ref))) : revision;
  return Checksum::from_digits(commit) && is_present(folder_ / "snapshots" / commit) ? commit : "";
}

std::optional<std::vector<std::string>> HubCache::tree(const std::string& commit) const {
  const fs::path file = folder_ / "trees" / (commit + ".json");
  if (!is_readable(file)) return std::nullopt;
  nlohmann::json json = nlohmann::json::parse(read_if_present(file), nullptr, false);
  if (!json.is_object() || json["format_version"] != 1 || !json["files"].is_object()) return std::nullopt;
  std::vector<std::string> paths;
  for (const auto& entry : json["files"].items()) paths.push_back(entry.key());
  return paths;
}

std::vector<std::string> HubCache::snapshot(const std::string& commit) const {
  const fs::path root = folder_ / "snapshots" / commit;
  std::vector<std::string> paths;
  std::error_code ignored;
  // A link whose blob is gone counts: it shows that the repository has such a file.
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root, ignored)) {
    if (!entry.is_directory(ignored)) paths.push_back(entry.path().lexically_relative(root));
  }
  return paths;
}

std::optional<HubCache::File> HubCache::find(const std::string& commit, const std::string& path) const {
  const fs::path link = folder_ / "snapshots" / commit / path;
  std::error_code absent;
  if (!fs::exists(fs::symlink_status(link, absent))) return std::nullopt;
  return File{link, Checksum::from_etag(fs::read_symlink(link, absent).filename())};
}

std::optional<HubCache::File> HubCache::find(const Checksum& checksum) const {
  const fs::path blob = folder_ / "blobs" / checksum.digits;
  return checksum && is_present(blob) ? std::optional(File{blob, checksum}) : std::nullopt;
}

bool HubCache::File::share(const Context& context, const fs::path& target) const {
  if (!is_readable(path)) return false;
  context.progress(concat("checking ", target.filename().native()));
  const bool is_intact = !checksum || checksum.matches(path);
  context.progress("");
  if (!is_intact) return false;
  const fs::path blob = fs::canonical(path);
  if (fs::file_size(blob) <= largest_copy) {
    io::write_file(target, io::MappedFile(blob).bytes());
    return true;
  }
  io::make_folders(target.parent_path());
  std::error_code error;
  fs::remove(target, error);  // It may be a link to a blob that is gone.
  // A hard link outlasts `hf cache rm`, but cannot lead to another file system or another user's file.
  fs::create_hard_link(blob, target, error);
  if (error) fs::create_symlink(blob, target, error);
  if (error) throw io::file_error(target, "create the link", error.value());
  return true;
}

}  // namespace m3d::fetch
