#include <m3d/data/fetch/download.hpp>
#include <m3d/data/fetch/fetch.hpp>

namespace m3d::fetch {
namespace {

namespace fs = std::filesystem;

/// FNV-1a. It names a folder, so it must never change.
uint64_t key_of(std::string_view text) {
  uint64_t key = 0xCBF29CE484222325;
  for (const char byte : text) key = (key ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  return key;
}

/// A file that has passed a checksum has an empty marker beside it, so that it is not read again.
fs::path marker(const fs::path& file, const Checksum& checksum) {
  return file.parent_path() / (".verified-" + checksum.digits);
}

/// A URL's path in the cache, which does not depend on its password or signature.
fs::path place_of(const Url& url) {
  std::string name = url.file_name();
  if (name.empty() || name.starts_with('.') || name.size() > 200) name = "download";
  const auto at = [&](std::string_view keyed) {
    return downloads_folder() / io::entry_name(name, key_of(keyed)) / name;
  };
  // The folder's name is printed, and FNV-1a is easy to invert, so a secret is hashed with SHA-256 first.
  fs::path place = at(url.identity() == url.shown() ? url.shown() : sha256_of(url.identity()));
  // Release 1.0 keyed on the whole URL, which may have expired since. Configs may name its path, so that
  // stays.
  const fs::path earlier = at(url.text());
  if (is_present(place) || !is_present(earlier)) return place;
  std::error_code read_only;
  fs::create_directory(place.parent_path(), read_only);
  fs::create_hard_link(earlier, place, read_only);
  return is_present(place) ? place : earlier;
}

}  // namespace

fs::path downloads_folder() { return io::cache_root() / "downloads"; }

bool is_verified(const fs::path& file, const Checksum& checksum) {
  return is_present(file) && (!checksum || is_present(marker(file, checksum)));
}

void mark_verified(const fs::path& file, const Checksum& checksum) {
  if (checksum) io::write_file(marker(file, checksum), "");
}

bool download_once(const Context& context, const Request& request, const fs::path& target) {
  const Checksum& checksum = request.checksum;
  if (!is_present(target) || (checksum && checksum.of(target) != checksum.digits)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(target.parent_path())) {
      if (entry.path().filename().string().starts_with(".verified-")) fs::remove(entry.path());
    }
    if (!download(context, request, target).found) return false;
  }
  mark_verified(target, checksum);
  return true;
}

fs::path file(const Context& context, std::string_view source, std::string_view checksum) {
  const Checksum given = Checksum::parse(checksum);
  const Url url(source);
  fs::path target = place_of(url);
  const auto holds_page = [&] { return !given && is_present(target) && is_placeholder_page(target, target); };
  if (is_verified(target, given) && !holds_page()) return target;
  const io::FileLock lock = lock_folder(context, target.parent_path());
  if (holds_page()) fs::remove(target);
  if (!download_once(context, {url, given, true}, target)) {
    throw bad_input(url.shown(), ": the server has no such file (status 404)");
  }
  return target;
}

}  // namespace m3d::fetch
