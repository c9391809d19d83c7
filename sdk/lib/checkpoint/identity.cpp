#include "lib/checkpoint/identity.hpp"

#include <fcntl.h>

#include <algorithm>
#include <fstream>

#include "lib/checkpoint/checksum.hpp"
#include "lib/checkpoint/file.hpp"

namespace m3d::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr const char* owner_name = ".owner";

/// Three ways to know a config file again. On disk, each ends with a NUL.
struct Owner {
  std::string absolute;  ///< It survives a move of the run.
  std::string relative;  ///< From the run. It survives a move of both.
  std::string contents;  ///< A checksum. It survives a move of the file.

  bool operator==(const Owner&) const = default;
};

Owner owner_for(const fs::path& run, const fs::path& file) {
  std::error_code absent;
  if (!is_regular_file(file, absent)) return {file, file};  // Such as a pipe.
  // A link is not followed, since the paths in a file are relative to the folder that it is named in.
  const fs::path absolute = canonical(fs::absolute(file).parent_path()) / file.filename();
  const File text(file, O_RDONLY);
  return {absolute, absolute.lexically_relative(weakly_canonical(fs::absolute(run))),
          hexadecimal(checksum(text.read(0, text.size())))};
}

Owner recorded_owner(const fs::path& run) {
  Owner owner;
  std::ifstream record(run / owner_name);
  for (std::string* field : {&owner.absolute, &owner.relative, &owner.contents})
    std::getline(record, *field, '\0');
  return owner;
}

/// Tells weights apart without reading them all: the files' names and sizes, and a few pieces of each.
uint64_t sample_weights(const fs::path& folder) {
  constexpr uint64_t pieces = 8;
  constexpr uint64_t piece_bytes = 4096;
  uint64_t sum = 0;
  std::error_code unreadable;
  for (fs::recursive_directory_iterator entry(folder, unreadable); !unreadable && entry != end(entry);
       entry.increment(unreadable)) {
    if (entry->path().extension() != ".safetensors" || !entry->is_regular_file(unreadable)) continue;
    const File file(entry->path(), O_RDONLY);
    const uint64_t size = file.size();
    std::string sample = concat(entry->path().lexically_relative(folder).native(), size);
    for (uint64_t i = 0; i < pieces; ++i)
      sample += file.read(size / pieces * i, std::min(piece_bytes, size - size / pieces * i));
    sum += checksum(sample);
  }
  return sum;
}

}  // namespace

std::string other_owner(const fs::path& run, const fs::path& file) {
  const Owner owner = recorded_owner(run);
  // `rm RUN/*` leaves the hidden files.
  const auto is_hidden = [](const std::string& name) { return name.starts_with('.'); };
  if (owner.absolute.empty() || std::ranges::all_of(names_in(run), is_hidden)) return "";
  const Owner now = owner_for(run, file);
  if (now.absolute == owner.absolute || now.relative == owner.relative) return "";
  std::error_code absent;
  for (const fs::path& place :
       {(canonical(run) / owner.relative).lexically_normal(), fs::path(owner.absolute)}) {
    if (exists(place, absent)) return place;
  }
  return now.contents == owner.contents ? "" : owner.absolute;
}

void require_owner(const fs::path& run, const fs::path& file) {
  const std::string other = other_owner(run, file);
  if (other.empty()) return;
  throw bad_input(file.native(), ": ", run.native(), " is the run of another file, ", other,
                  "; give this one a name of its own, or a folder with run.dir. If both are one experiment, "
                  "say so with --set run.dir=",
                  run.native());
}

void record_owner(const fs::path& run, const fs::path& file) {
  const Owner now = owner_for(run, file);
  if (now != recorded_owner(run))
    replace_file(run / owner_name, concat(now.absolute, '\0', now.relative, '\0', now.contents, '\0'));
}

bool is_same_source(std::string before, std::string now) {
  for (std::string* text : {&before, &now}) text->erase(text->find_last_not_of('/') + 1);
  if (before == now) return true;
  const fs::path earlier = before;
  const fs::path later = now;
  // Two names on the hub, or a model that has not moved but was exchanged.
  if (earlier.filename() != later.filename() || (earlier.is_relative() && later.is_relative())) return false;
  std::error_code absent;
  return earlier.is_relative() || !is_directory(earlier, absent) ||
         (later.is_absolute() && sample_weights(earlier) == sample_weights(later));
}

}  // namespace m3d::checkpoint
