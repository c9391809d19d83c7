#include <m3d/data/fetch/download.hpp>
#include <m3d/data/fetch/environment.hpp>
#include <m3d/data/fetch/fetch.hpp>
#include <sstream>

namespace m3d::fetch {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view race_url = "https://www.cs.cmu.edu/~glai1/data/race/RACE.tar.gz";
constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyz";

fs::path downloads() { return io::cache_root() / "downloads"; }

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

/// False if the server has no such file. The caller holds the lock.
bool obtain(const Context& context, const Request& request, const fs::path& target) {
  const Checksum& checksum = request.checksum;
  if (!is_present(target) || (checksum && checksum.of(target) != checksum.digits)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(target.parent_path())) {
      if (entry.path().filename().string().starts_with(".verified-")) fs::remove(entry.path());
    }
    if (!download(context, request, target).found) return false;
  }
  if (checksum) io::write_file(marker(target, checksum), "");
  return true;
}

bool is_ready(const fs::path& file, const Checksum& given) {
  return is_present(file) && (!given || is_present(marker(file, given)));
}

/// Where a URL's file lies, whatever its password and signature.
fs::path place_of(const Url& url) {
  std::string name = url.file_name();
  if (name.empty() || name.starts_with('.') || name.size() > 200) name = "download";
  const auto at = [&](std::string_view keyed) {
    return downloads() / io::entry_name(name, key_of(keyed)) / name;
  };
  // The folder's name is printed, and FNV-1a can be run backwards.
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

fs::path from_url(const Context& context, const Url& url, const Checksum& given) {
  fs::path target = place_of(url);
  const auto holds_page = [&] { return !given && is_present(target) && is_stand_in(target, target); };
  if (is_ready(target, given) && !holds_page()) return target;
  const io::FileLock lock = lock_folder(context, target.parent_path());
  if (holds_page()) fs::remove(target);
  if (!obtain(context, {url, given, true}, target)) {
    throw bad_input(url.shown(), ": the server has no such file (status 404)");
  }
  return target;
}

/// A Wikimedia dump of current articles.
class Dump {
 public:
  Dump(const Context& context, std::string_view name) : context_(context) {
    const std::size_t dash = name.find('-');
    wiki_ = name.substr(0, dash);
    date_ = dash != std::string_view::npos ? name.substr(dash + 1) : "latest";
    folder_ = downloads() / concat(wiki_, "-", date_);
  }

  fs::path fetch(const Checksum& given) {
    if (fs::path file = cached(); !file.empty() && is_ready(file, given)) return file;
    const io::FileLock lock = lock_folder(context_, folder_);
    fs::path target = cached();
    if (!target.empty() && (!given || given.of(target) == given.digits)) {
      if (given) io::write_file(marker(target, given), "");
      return target;
    }
    const std::pair<std::string, Checksum> listed = look_up();
    const Checksum& checksum = given ? given : listed.second;
    if (target.empty()) target = folder_ / file_name(listed.first, articles);
    // The dated file never changes, while the one under "latest" may in mid-download.
    for (const std::string& date : {listed.first, date_}) {
      const Request request{.url = url(date, articles),
                            .checksum = checksum,
                            .checksum_is_users = static_cast<bool>(given),
                            .is_dump = true};
      if (!obtain(context_, request, target)) continue;
      if (!checksum) context_.note("the mirror publishes no checksum for " + target.filename().string());
      return target;
    }
    throw bad_input(url(date_, articles).shown(), ": the mirror has no such dump; check the wiki's name",
                    date_ != "latest" ? " and the date: old dumps are deleted" : "");
  }

 private:
  static constexpr std::string_view articles = "pages-articles.xml.bz2";

  std::string file_name(const std::string& date, std::string_view ending) const {
    return concat(wiki_, "-", date, "-", ending);
  }
  Url url(const std::string& date, std::string_view ending) const {
    const std::string mirror = environment("M3D_WIKIMEDIA_MIRROR", "https://dumps.wikimedia.org");
    return Url(
        concat(mirror, mirror.ends_with('/') ? "" : "/", wiki_, "/", date, "/", file_name(date, ending)));
  }

  fs::path cached() const {
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_, ignored)) {
      if (entry.path().string().ends_with(articles)) return entry.path();
    }
    return {};
  }

  /// The dump's date and checksum. The lists under "latest" name the files by their dates.
  std::pair<std::string, Checksum> look_up() const {
    for (const char* list : {"sha1sums.txt", "md5sums.txt"}) {
      if (!download(context_, {.url = url(date_, list), .is_dump = true}, folder_ / list).found) continue;
      std::istringstream lines(read_if_present(folder_ / list));
      for (std::string digits, name; lines >> digits >> name;) {
        if (name.size() <= wiki_.size()) continue;
        const std::string date =
            name.substr(wiki_.size() + 1, name.find('-', wiki_.size() + 1) - wiki_.size() - 1);
        if (name == file_name(date, articles) && is_dump_name(concat(wiki_, "-", date))) {
          return {date, Checksum::from_digits(digits)};
        }
      }
    }
    return {date_, {}};
  }

  const Context& context_;
  std::string wiki_;
  std::string date_;
  fs::path folder_;
};

}  // namespace

bool is_url(std::string_view source) {
  const std::size_t end = source.find("://");
  return end != std::string_view::npos && end > 0 &&
         source.find_first_not_of(concat(letters, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+")) == end;
}

bool is_dump_name(std::string_view source) {
  const std::string_view wiki = source.substr(0, source.find('-'));
  const std::string_view date = source.substr(wiki.size());
  const bool is_date = date.size() == 9 && date.find_first_not_of("0123456789", 1) == std::string_view::npos;
  if (!date.empty() && date != "-latest" && !is_date) return false;
  if (wiki.find_first_not_of(concat(letters, "_")) != std::string_view::npos) return false;
  const auto projects = {"wiki",       "wikibooks",   "wikinews",   "wikiquote",
                         "wikisource", "wikiversity", "wikivoyage", "wiktionary"};
  return std::any_of(projects.begin(), projects.end(), [&](std::string_view project) {
    return wiki.ends_with(project) && wiki.size() >= project.size() + 2;
  });
}

bool is_remote(std::string_view source) { return is_url(source) || is_dump_name(source) || source == "race"; }

fs::path file(const Context& context, std::string_view source, std::string_view checksum) {
  const Checksum given = Checksum::parse(checksum);
  if (is_dump_name(source)) return Dump(context, source).fetch(given);
  return from_url(context,
                  Url(source == "race" ? environment("M3D_RACE_URL", race_url) : std::string(source)), given);
}

}  // namespace m3d::fetch
