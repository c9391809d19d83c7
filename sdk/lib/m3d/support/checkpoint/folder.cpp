#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <m3d/support/checkpoint/folder.hpp>

namespace m3d::checkpoint {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view unfinished_prefix = ".unfinished-";

/// The number in a name such as "step-12" or "rank-00003.json", or 0.
int64_t number_in(const std::string& name) {
  return name.size() > 5 ? std::strtoll(&name[5], nullptr, 10) : 0;
}

bool is_own_file(const std::string& name) {
  const auto is_of_rank = [&](const char* extension) {
    return name == rank_file(static_cast<int>(number_in(name)), extension);
  };
  // NFS gives the last kind of name to a file that is removed while it is open.
  return name == "index.json" || std::ranges::any_of(std::array{"safetensors", "json", "part"}, is_of_rank) ||
         name.starts_with(".nfs");
}

/// Removes a checkpoint's own files. Any others stay, and their folder with them.
void remove_checkpoint(const fs::path& folder) {
  std::error_code error;
  // A link leads to another run's checkpoint.
  for (const std::string& name : fs::is_symlink(folder) ? std::vector<std::string>() : names_in(folder)) {
    if (is_own_file(name)) fs::remove(folder / name, error);
    ++completed_file_calls;
  }
  fs::remove(folder, error);
}

}  // namespace

std::string rank_file(int rank, const char* extension) {
  return fmt::format("rank-{:05}.{}", rank, extension);
}

fs::path CheckpointFolder::unfinished(int64_t step) const {
  return root_ / fmt::format("{}{}-{}", unfinished_prefix, token_, step);
}

std::map<int64_t, fs::path> CheckpointFolder::all() const {
  std::map<int64_t, fs::path> found = checkpoints_in(root_);
  if (!found.empty()) return found;
  for (const std::string& name : names_in(root_)) {
    if (!name.starts_with(fmt::format("step-{}.damaged", number_in(name)))) continue;
    throw bad_input(
        (root_ / name).native(),
        " is damaged, and no good checkpoint is left; to start over, remove it or change run.dir");
  }
  return found;
}

void CheckpointFolder::create(int64_t step) const {
  if (const auto found = checkpoints_in(root_); found.lower_bound(step) != found.end())
    throw failure(fmt::format("{} was put there while this job ran, and is not of its run",
                              found.rbegin()->second.string()));
  // Never the run's own folder, which may have been removed on purpose.
  for (const fs::path& folder : {root_, unfinished(step)}) {
    std::error_code error;
    fs::create_directory(folder, error);
    if (error) throw failure(fmt::format("cannot create {}: {}", folder.string(), error.message()));
  }
}

void CheckpointFolder::publish(int64_t step) const {
  File(unfinished(step), O_RDONLY).sync();
  rename_file(unfinished(step), root_ / fmt::format("step-{}", step));
  for (const fs::path& folder : {root_, root_.parent_path()}) File(folder, O_RDONLY).sync();
}

void CheckpointFolder::prune(std::set<int64_t>& own, const Retention& retention) const {
  std::map<int64_t, fs::path> found = all();
  std::erase_if(found, [&](const auto& entry) { return !own.contains(entry.first); });
  for (; std::ssize(found) > retention.newest; found.erase(found.begin())) {
    const auto& [step, old] = *found.begin();
    std::error_code stays;
    own.erase(step);
    if (retention.multiples_of > 0 && step % retention.multiples_of == 0) continue;
    if (!fs::is_directory(old, stays) || access(old.c_str(), R_OK | W_OK) != 0) continue;
    // It is hidden first, so that a kill leaves no part of it under its name. The user's files never move.
    const bool hide = std::ranges::all_of(names_in(old), is_own_file);
    const fs::path hidden = unfinished(step).concat("-old");
    if (hide) fs::rename(old, hidden, stays);
    if (!stays) remove_checkpoint(hide ? hidden : old);
  }
}

void CheckpointFolder::clear() const {
  for (const std::string& name : names_in(root_)) {
    if (name.starts_with(unfinished_prefix) && fs::is_directory(root_ / name))
      remove_checkpoint(root_ / name);
  }
}

void CheckpointFolder::discard(int64_t step) const { remove_checkpoint(unfinished(step)); }

fs::path CheckpointFolder::set_aside(const fs::path& damaged) {
  fs::path name = damaged.string() + ".damaged";
  for (int number = 2; fs::exists(name); ++number)
    name = fmt::format("{}.damaged-{}", damaged.string(), number);
  rename_file(damaged, name);
  return name;
}

}  // namespace m3d::checkpoint
