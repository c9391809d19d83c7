#include <m3d/data/corpus/exclusions.hpp>
#include <m3d/data/documents/compression.hpp>
#include <m3d/data/documents/detect.hpp>
#include <m3d/data/documents/names.hpp>
#include <m3d/data/indexed/checksums.hpp>
#include <m3d/support/io/cache.hpp>
#include <m3d/support/text/ascii.hpp>

namespace m3d::corpus {
namespace {

constexpr std::string_view run_folders = "checkpoints tensorboard";
constexpr std::string_view run_file_stems = "metrics run_config profile memory trace report tuning";
constexpr std::string_view run_file_extensions = ".json .jsonl .html";

bool same_file(const std::filesystem::path& left, const std::filesystem::path& right) {
  std::error_code absent;
  return std::filesystem::equivalent(left, right, absent);
}

bool holds_run(const std::filesystem::path& folder) {
  std::error_code absent;
  return exists(folder / "run_config.json", absent) ||
         (exists(folder / ".lock", absent) && exists(folder / "checkpoints", absent));
}

bool is_named_as_output(const std::filesystem::path& path, bool is_folder) {
  const std::string name = path.filename();
  if (is_folder) return text::is_among<run_folders>(name);
  return text::is_among<run_file_stems>(name.substr(0, name.find_first_of(".-"))) &&
         text::is_among<run_file_extensions>(path.extension().native());
}

uint64_t start_of(const io::MappedFile& file) {
  return indexed::hash(file.bytes().substr(0, size_t{1} << 16), file.bytes().size());
}

bool is_packed(const documents::InputFile& file) {
  return documents::is_named_compressed(file.path.native()) ||
         documents::is_named_container(file.path.native());
}

}  // namespace

documents::PathFilter own_output(const Context& context) {
  const Option setting = context.setting("run.dir");
  std::filesystem::path cache;
  try {
    cache = io::cache_root();
  } catch (const Error&) {
    cache.clear();  // Then there is no cache to meet.
  }
  return [run = setting ? setting.text() : "", cache](const std::filesystem::path& path, bool is_folder) {
    const auto is_run = [&](const std::filesystem::path& folder) {
      return same_file(folder, run) || holds_run(folder);
    };
    if (is_folder && (same_file(path, cache) || is_run(path))) return true;
    // The run's folder may be the very one that the data is in.
    return is_named_as_output(path, is_folder) && is_run(path.has_parent_path() ? path.parent_path() : ".");
  };
}

HeldOut::HeldOut(std::vector<documents::InputFile> files)
    : files_(std::move(files)), has_packed_(std::ranges::any_of(files_, is_packed)) {
  for (std::size_t i = 0; i < files_.size(); ++i) {
    inodes_.emplace(files_[i].device, files_[i].inode);
    if (files_[i].size > 0 && !files_[i].pipe) unread_[files_[i].size].push_back(i);
  }
}

bool HeldOut::has(const documents::InputFile& file) {
  if (inodes_.contains({file.device, file.inode})) return true;
  const auto same_size = unread_.find(file.size);
  if (same_size == unread_.end() || file.pipe) return false;
  for (const std::size_t other : std::exchange(same_size->second, {}))
    by_start_.emplace(start_of(io::MappedFile(files_[other].path)), other);
  const io::MappedFile bytes(file.path);
  const auto range = by_start_.equal_range(start_of(bytes));
  return std::any_of(range.first, range.second, [&](const auto& other) {
    return io::MappedFile(files_[other.second].path).bytes() == bytes.bytes();
  });
}

const std::set<uint64_t>& HeldOut::copy_keys() {
  if (copy_keys_) return *copy_keys_;
  std::set<uint64_t> copy_keys;
  for (const documents::InputFile& file : files_) {
    if (file.pipe || file.size == 0) continue;
    int64_t bytes_read = 0;
    std::unique_ptr<documents::Stream> stream = documents::open_file(file.path, bytes_read);
    if (documents::is_compressed(stream->peek(documents::head_bytes)))
      stream = documents::decompress(std::move(stream));
    copy_keys.insert(documents::copy_key(
        file.path.native(), stream->peek(documents::head_bytes).substr(0, documents::head_bytes)));
  }
  return copy_keys_.emplace(std::move(copy_keys));
}

std::vector<documents::InputFile> remove_held_out(std::vector<documents::InputFile>& files,
                                                  HeldOut& held_out) {
  std::vector<documents::InputFile> kept;
  std::vector<documents::InputFile> removed;
  for (documents::InputFile& file : files) (held_out.has(file) ? removed : kept).push_back(std::move(file));
  files = std::move(kept);
  return removed;
}

std::set<uint64_t> packed_copies(const std::vector<documents::InputFile>& files, HeldOut& own,
                                 HeldOut& of_blend) {
  if (std::ranges::none_of(files, is_packed) && !own.has_packed() && !of_blend.has_packed()) return {};
  std::set<uint64_t> all = of_blend.copy_keys();
  all.insert(own.copy_keys().begin(), own.copy_keys().end());
  return all;
}

}  // namespace m3d::corpus
