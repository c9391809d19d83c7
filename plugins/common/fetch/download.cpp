#include "common/fetch/download.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <optional>
#include <thread>

#include "common/fetch/web_page.hpp"

namespace m3d::fetch {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr int max_redirects = 10;
constexpr int retries_while_unreachable = 2;  ///< Before any answer: the machine is probably offline.
constexpr double longest_pause = 60;

std::optional<uint64_t> leading_number(std::string_view text) {
  uint64_t value = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  return result.ec == std::errc() ? std::optional(value) : std::nullopt;
}

int setting(const char* name, int otherwise, uint64_t min) {
  const std::string text = environment(name, std::to_string(otherwise));
  const uint64_t value = leading_number(text).value_or(0);
  if (std::to_string(value) != text || value < min || value > 86400) {
    throw bad_input(name, " must be a whole number from ", min, " to 86400, not \"", text, "\"");
  }
  return static_cast<int>(value);
}

bool is_set(const char* name) {
  const std::string value = environment(name, "0");
  return value != "0" && value != "false" && value != "False" && value != "no" && value != "off";
}

std::string megabytes(uint64_t bytes) { return concat(bytes / 1000000, ".", bytes / 100000 % 10, " MB"); }

/// The bytes so far, and beside them the validator that the server gave for them.
class PartialFile {
 public:
  explicit PartialFile(const fs::path& target)
      : path_(target.parent_path() / concat(".", target.filename().string(), ".part")),
        validator_path_(path_.string() + ".validator"),
        file_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
    if (!file_) throw io::file_error(path_, "write", errno);
    size_ = fs::file_size(path_);
    validator_ = read_if_present(validator_path_);
  }
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile() {
    if (size_ > 0) return;
    ::unlink(path_.c_str());
    ::unlink(validator_path_.c_str());
  }

  const fs::path& path() const { return path_; }
  uint64_t size() const { return size_; }
  const std::string& validator() const { return validator_; }

  void restart(const std::string& validator = "") {
    if (::ftruncate(file_.get(), 0) != 0) throw io::file_error(path_, "write", errno);
    size_ = 0;
    if (validator != validator_) io::write_file(validator_path_, validator);
    validator_ = validator;
  }
  void append(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t written = ::write(file_.get(), bytes.data(), bytes.size());
      if (written < 0 && errno == EINTR) continue;
      if (written < 0) throw io::file_error(path_, "write", errno);
      bytes.remove_prefix(written);
      size_ += written;
    }
  }
  void move_to(const fs::path& target) {
    if (::fsync(file_.get()) != 0 || ::rename(path_.c_str(), target.c_str()) != 0) {
      throw io::file_error(target, "write", errno);
    }
    size_ = 0;
  }

 private:
  fs::path path_;
  fs::path validator_path_;
  io::Descriptor file_;
  uint64_t size_ = 0;
  std::string validator_;
};

/// What If-Range may carry: a strong ETag, else a date.
std::string validator_of(const Response& response) {
  const std::string tag = response.header("etag");
  return tag.starts_with('"') ? tag : response.header("last-modified");
}

class Download {
 public:
  Download(const Context& context, const Request& request, fs::path target)
      : context_(context),
        request_(request),
        target_(std::move(target)),
        checksum_(request.checksum),
        part_(target_) {}

  Outcome run() {
    const int retries = setting("M3D_FETCH_RETRIES", 7, 0);
    uint64_t furthest = part_.size();
    for (int failures = 0;; ++failures) {
      try {
        outcome_.found = attempt();
        context_.progress("");
        return outcome_;
      } catch (const NetworkError& error) {
        context_.progress("");
        if (part_.size() > furthest && can_resume() && retries > 0) failures = 0;
        furthest = std::max(furthest, part_.size());
        const bool offline = error.kind == NetworkError::unreachable && !answered_;
        if (error.kind == NetworkError::lasting || failures >= retries ||
            (offline && failures >= retries_while_unreachable)) {
          throw failure(request_.url.shown(), ": cannot download: ", error.what(),
                        part_.size() > 0 && can_resume() ? "; the next try resumes" : "");
        }
        pause(error, failures);
      }
    }
  }

 private:
  void pause(const NetworkError& error, int failures) {
    const double backoff = 0.25 * static_cast<double>(1 << std::min(failures, 10));
    const double seconds = std::min(longest_pause, std::max(backoff, std::exchange(retry_after_, 0)));
    if (answered_ || error.kind != NetworkError::unreachable) {
      context_.note(concat(request_.url.shown(), ": ", error.what(), "; trying again in ", seconds, " s"));
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  }

  /// With neither, nothing would show that the file has changed between the two parts.
  bool can_resume() const { return !part_.validator().empty() || checksum_; }

  std::vector<std::string> headers_for(const Url& url) const {
    std::vector<std::string> headers;
    if (part_.size() > 0) {
      headers.push_back(concat("Range: bytes=", part_.size(), "-"));
      if (!part_.validator().empty()) headers.push_back("If-Range: " + part_.validator());
    }
    const std::string token = is_hub(url) ? environment("HF_TOKEN") : "";
    if (std::any_of(token.begin(), token.end(), [](unsigned char c) { return c <= ' ' || c > '~'; })) {
      throw bad_input("HF_TOKEN holds a space or another character that no token has");
    }
    if (!token.empty()) headers.push_back("Authorization: Bearer " + token);
    return headers;
  }

  bool is_hub(const Url& url) const { return request_.is_hub && url.origin() == request_.url.origin(); }

  /// False if there is no such file.
  bool attempt() {
    if (!can_resume()) part_.restart();
    linked_ = false;
    Url url = request_.url;
    const Receiver receiver{[&](const Response& response) { start(url, response); },
                            [&](std::string_view bytes) { write(bytes); }};
    for (int redirects = 0; redirects <= max_redirects; ++redirects) {
      const Response response = get(url, headers_for(url), patience_, receiver);
      if (response.status == 200 || response.status == 206) {
        outcome_.link = response.header("link");
        finish();
        return true;
      }
      observe(url, response);
      if (response.status == 404 || response.status == 410) return false;
      const std::string location = response.header("location");
      if (response.status / 100 != 3 || location.empty()) refuse(response);
      Url next(location, &url);
      if (url.is_secure() && !next.is_secure()) {
        throw NetworkError(NetworkError::lasting, "it redirects from https to " + next.shown());
      }
      url = std::move(next);
    }
    throw NetworkError(NetworkError::lasting, concat("it redirects more than ", max_redirects, " times"));
  }

  /// Learns what a hub says about the file.
  void observe(const Url& url, const Response& response) {
    answered_ = true;
    if (!is_hub(url) || request_.is_listing) return;
    if (const std::string commit = response.header("x-repo-commit"); Checksum::from_digits(commit)) {
      outcome_.commit = commit;
    }
    std::string tag = response.header("x-linked-etag");
    if (tag.empty() && response.status / 100 == 2 && !linked_) tag = response.header("etag");
    std::erase(tag, '"');
    Checksum published = Checksum::from_digits(tag.starts_with("W/") ? tag.substr(2) : tag);
    if (published.kind == Checksum::sha1) published.kind = Checksum::git_blob;
    if (!published || published.kind == Checksum::md5) return;
    checksum_ = std::move(published);
    linked_ = true;
  }

  [[noreturn]] void refuse(const Response& response) {
    const long status = response.status;
    const std::string answer = concat("the server answers with status ", status);
    if (status == 416) part_.restart();
    if (status == 408 || status == 416 || status == 429 || status >= 500) {
      retry_after_ = static_cast<double>(leading_number(response.header("retry-after")).value_or(0));
      throw NetworkError(NetworkError::interrupted, answer);
    }
    const bool denied = request_.is_hub && (status == 401 || status == 403);
    throw bad_input(
        request_.url.shown(), ": ", answer,
        denied
            ? "; the repository does not exist, or it is private or gated and needs an HF_TOKEN with access"
            : "");
  }

  void start(const Url& url, const Response& response) {
    observe(url, response);
    if (response.status == 200) {
      part_.restart(validator_of(response));
      total_ = leading_number(response.header("content-length")).value_or(0);
    } else {
      const std::string range = response.header("content-range");  // "bytes first-last/total"
      const std::string validator = validator_of(response);
      const bool changed = !validator.empty() && !part_.validator().empty() && validator != part_.validator();
      if (changed || leading_number(range.substr(range.find(' ') + 1)) != part_.size()) {
        part_.restart();
        throw NetworkError(NetworkError::interrupted, "the server sent a part that does not continue ours");
      }
      total_ = leading_number(range.substr(range.find('/') + 1)).value_or(0);
    }
    resumed_from_ = part_.size();
    started_ = Clock::now();
  }

  void write(std::string_view bytes) {
    part_.append(bytes);
    const double seconds = std::chrono::duration<double>(Clock::now() - started_).count();
    const auto rate =
        static_cast<uint64_t>(static_cast<double>(part_.size() - resumed_from_) / (seconds + 0.01));
    std::string line = concat("fetching ", target_.filename().string(), ": ", megabytes(part_.size()));
    if (total_ >= part_.size() && rate > 0) {
      const uint64_t left = (total_ - part_.size()) / rate;
      line += concat(" of ", megabytes(total_), ", ",
                     left < 120 ? concat(left, " s") : concat(left / 60, " min"), " left");
    }
    context_.progress(concat(line, ", ", megabytes(rate), "/s"));
  }

  void finish() {
    if (part_.size() < total_) throw NetworkError(NetworkError::interrupted, "the server sent only a part");
    const bool stand_in = is_stand_in(part_.path(), target_);
    if (stand_in && (!checksum_ || checksum_.of(part_.path()) != checksum_.digits)) {
      part_.restart();
      throw bad_input(request_.url.shown(),
                      ": the server sent a web page in place of the file, as it does to ask for a sign-in; ",
                      "the download was discarded. Get the file with a browser, and give its path");
    }
    if (checksum_) verify();
    part_.move_to(target_);
  }

  void verify() {
    context_.progress(concat("checking ", target_.filename().string()));
    const std::string actual = checksum_.of(part_.path());
    if (actual == checksum_.digits) return;
    // A mirror of the hub may tag a file with its plain SHA-1.
    if (checksum_.kind == Checksum::git_blob && Checksum{Checksum::sha1}.of(part_.path()) == checksum_.digits)
      return;
    part_.restart();
    const std::string cause =
        concat("its ", checksum_.name(), " checksum is ", actual, ", not ", checksum_.digits);
    if (resumed_from_ > 0 && !std::exchange(started_over_, true))
      throw NetworkError(NetworkError::interrupted, cause);
    context_.progress("");
    throw Error(request_.checksum_is_users ? M3D_BAD_INPUT : M3D_FAILED,
                concat(request_.url.shown(), ": ", cause, "; the download was discarded"));
  }

  const Context& context_;
  const Request& request_;
  const std::chrono::seconds patience_{setting("M3D_FETCH_TIMEOUT", 30, 1)};
  fs::path target_;
  Checksum checksum_;
  PartialFile part_;
  Outcome outcome_;
  bool answered_ = false;
  bool linked_ = false;  ///< In this attempt, the hub has named the checksum.
  bool started_over_ = false;
  double retry_after_ = 0;
  uint64_t total_ = 0;  ///< 0 if unknown.
  uint64_t resumed_from_ = 0;
  Clock::time_point started_;
};

}  // namespace

Outcome download(const Context& context, const Request& request, const fs::path& target) {
  for (const char* variable : {"M3D_OFFLINE", "HF_HUB_OFFLINE"}) {
    if (is_set(variable) && (request.is_hub || variable[0] == 'M')) {
      throw bad_input(request.url.shown(), ": it is not in the cache, and ", variable, " is set");
    }
  }
  return Download(context, request, target).run();
}

io::FileLock lock_folder(const Context& context, const fs::path& folder) {
  return io::FileLock(folder / ".lock",
                      [&] { context.note("waiting for another download into " + folder.string()); });
}

bool is_stand_in(const fs::path& file, const fs::path& name) {
  const io::MappedFile mapped(file);
  const std::string_view head = mapped.bytes().substr(0, size_t{1} << 20);
  if (!is_web_page(head)) return false;
  const std::string page = text::to_lower(head);
  const std::string extension = text::to_lower(name.extension().native());
  return (extension != ".html" && extension != ".htm" && extension != ".md" && extension != ".jinja") ||
         page.find("type=\"password\"") != text::npos;
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

std::string read_if_present(const fs::path& path) {
  return is_present(path) ? std::string(io::MappedFile(path).bytes()) : "";
}

}  // namespace m3d::fetch
