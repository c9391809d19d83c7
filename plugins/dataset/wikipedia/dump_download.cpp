// The download "wikimedia": finds the dump that a name such as "simplewiki" or "dewiki-20250101" stands for,
// and fetches it with the checksum that the mirror publishes.
#include <m3d/data/fetch/download.hpp>
#include <m3d/data/fetch/environment.hpp>
#include <m3d/download.hpp>
#include <m3d/support/text/ascii.hpp>
#include <sstream>

namespace m3d::wikipedia {
namespace {

namespace fs = std::filesystem;
using fetch::Checksum;

bool is_date(std::string_view date) {
  return date == "latest" || (date.size() == 8 && std::ranges::all_of(date, text::is_digit));
}

/// A Wikimedia dump of current articles.
class Dump {
 public:
  Dump(const Context& context, std::string_view name) : context_(context) {
    const std::size_t dash = name.find('-');
    wiki_ = name.substr(0, dash);
    date_ = dash != std::string_view::npos ? name.substr(dash + 1) : "latest";
    folder_ = fetch::downloads_folder() / concat(wiki_, "-", date_);
  }

  fs::path obtain(const Checksum& given) {
    if (fs::path file = cached(); !file.empty() && fetch::is_verified(file, given)) return file;
    const io::FileLock lock = fetch::lock_folder(context_, folder_);
    fs::path target = cached();
    if (!target.empty() && (!given || given.of(target) == given.digits)) {
      fetch::mark_verified(target, given);
      return target;
    }
    const std::pair<std::string, Checksum> listed = look_up();
    const Checksum& checksum = given ? given : listed.second;
    if (target.empty()) target = folder_ / file_name(listed.first, articles);
    // The dated file never changes, while the one under "latest" may be replaced during the download.
    for (const std::string& date : {listed.first, date_}) {
      const fetch::Request request{.url = url(date, articles),
                                   .checksum = checksum,
                                   .checksum_is_users = static_cast<bool>(given),
                                   .download = "wikimedia"};
      if (!fetch::download_once(context_, request, target)) continue;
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
  fetch::Url url(const std::string& date, std::string_view ending) const {
    const std::string mirror = fetch::environment("M3D_WIKIMEDIA_MIRROR", "https://dumps.wikimedia.org");
    return fetch::Url(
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
      if (!fetch::download(context_, {.url = url(date_, list), .download = "wikimedia"}, folder_ / list)
               .found)
        continue;
      std::istringstream lines(fetch::read_if_present(folder_ / list));
      for (std::string digits, name; lines >> digits >> name;) {
        if (name.size() <= wiki_.size()) continue;
        const std::string date =
            name.substr(wiki_.size() + 1, name.find('-', wiki_.size() + 1) - wiki_.size() - 1);
        if (name == file_name(date, articles) && is_date(date)) {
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

std::string fetch_dump(const Context& context, std::string_view name, std::string_view checksum) {
  return Dump(context, name).obtain(Checksum::parse(checksum));
}

}  // namespace

M3D_DOWNLOAD("wikimedia", fetch_dump);

}  // namespace m3d::wikipedia
