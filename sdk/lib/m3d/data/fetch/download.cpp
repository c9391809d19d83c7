#include <fcntl.h>
#include <unistd.h>

#include <m3d/data/fetch/download.hpp>
#include <m3d/data/fetch/environment.hpp>
#include <m3d/data/fetch/named.hpp>
#include <m3d/data/fetch/web_page.hpp>
#include <thread>

namespace m3d::fetch {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr int max_redirects = 10;
constexpr int retries_while_unreachable = 2;  ///< Before any answer: the machine is probably offline.
constexpr double longest_backoff = 60;
/// The hub counts requests over five minutes. Far beyond that, a job would waste its nodes by waiting.
constexpr uint64_t longest_wait = 3600;

std::string commit_in(const Response& response) {
  const std::string commit = response.header("x-repo-commit");
  return Checksum::from_digits(commit) ? commit : "";
}

/// The hub sends a large file's checksum with the redirect to its storage, whose own ETag is another.
Checksum checksum_in(const Response& response, bool is_linked) {
  const std::string tag = response.header("x-linked-etag");
  return Checksum::from_etag(tag.empty() && response.status / 100 == 2 && !is_linked ? response.header("etag")
                                                                                     : tag);
}

std::string megabytes(uint64_t bytes) { return concat(bytes / 1000000, ".", bytes / 100000 % 10, " MB"); }

/// The bytes so far, and beside them the validator that the server gave for them.
class PartialFile {
 public:
  explicit PartialFile(const fs::path& target)
      : path_(target.parent_path() / concat(".", target.filename().string(), ".part")),
        validator_path_(path_.string() + ".validator"),
        file_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)) {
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
    if (!file_.write_at(size_, bytes)) throw io::file_error(path_, "write", errno);
    size_ += bytes.size();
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
        part_(target_),
        token_(request.is_hub ? HubToken::find() : HubToken()) {}

  Outcome run() {
    const int retries = whole_number("M3D_FETCH_RETRIES", 7, 0);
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
        if (error.kind == NetworkError::permanent || failures >= retries ||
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
    const double seconds = std::max(std::min(backoff, longest_backoff), std::exchange(retry_after_, 0));
    if (answered_ || error.kind != NetworkError::unreachable) {
      context_.note(concat(request_.url.shown(), ": ", error.what(), "; trying again in ", seconds, " s"));
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  }

  /// Resuming needs a validator or a checksum, to detect that the file has changed meanwhile.
  bool can_resume() const { return !part_.validator().empty() || checksum_; }

  std::vector<std::string> headers_for(const Url& url) const {
    std::vector<std::string> headers{user_agent(contact_variable(url))};
    if (part_.size() > 0) {
      headers.push_back(concat("Range: bytes=", part_.size(), "-"));
      if (!part_.validator().empty()) headers.push_back("If-Range: " + part_.validator());
    }
    if (is_hub(url) && !token_.value.empty()) headers.push_back(token_.header());
    return headers;
  }

  bool is_hub(const Url& url) const { return request_.is_hub && url.origin() == request_.url.origin(); }
  /// The variable with the contact that the URL's site asks for, or "".
  std::string contact_variable(const Url& url) const {
    for (const NamedDownload& each : named_downloads(context_)) {
      const auto has_url = [&](const std::string& domain) { return url.is_in(domain); };
      if (each.plugin == request_.download || std::ranges::any_of(each.domains, has_url)) return each.contact;
    }
    return "";
  }

  /// False if there is no such file.
  bool attempt() {
    if (!can_resume()) part_.restart();
    linked_ = false;
    Url url = request_.url;
    const Receiver receiver{[&](const Response& response) { start(url, response); },
                            [&](std::string_view bytes) { write(bytes); }};
    for (int redirects = 0; redirects <= max_redirects; ++redirects) {
      const Response response = get(url, headers_for(url), timeout_, receiver);
      if (response.status == 200 || response.status == 206) {
        outcome_.link = response.header("link");
        finish();
        return true;
      }
      observe(url, response);
      if (response.status == 404 || response.status == 410) return false;
      if (response.status == 401 && is_hub(url) && token_.is_stored) {
        // A login that has expired must not keep anyone from a public repository.
        token_ = {"", concat("the one in ", token_.origin, " was refused, and may have expired")};
        return attempt();
      }
      const std::string location = response.header("location");
      if (response.status / 100 != 3 || location.empty()) refuse(url, response);
      Url next(location, &url);
      if (url.is_secure() && !next.is_secure()) {
        throw NetworkError(NetworkError::permanent, "it redirects from https to " + next.shown());
      }
      url = std::move(next);
    }
    throw NetworkError(NetworkError::permanent, concat("it redirects more than ", max_redirects, " times"));
  }

  /// Takes the file's commit and checksum from a hub's headers.
  void observe(const Url& url, const Response& response) {
    answered_ = true;
    if (!is_hub(url) || request_.is_listing) return;
    if (std::string commit = commit_in(response); !commit.empty()) outcome_.commit = std::move(commit);
    if (Checksum published = checksum_in(response, linked_)) {
      checksum_ = std::move(published);
      linked_ = true;
    }
  }

  [[noreturn]] void refuse(const Url& url, const Response& response) {
    const long status = response.status;
    const std::string answer = concat("the server answers with status ", status, advice(url, status));
    if (status == 416) part_.restart();
    if (status != 408 && status != 416 && status != 429 && status < 500)
      throw bad_input(request_.url.shown(), ": ", answer);
    const uint64_t seconds = response.seconds_to_wait();
    if (seconds > longest_wait)
      throw NetworkError(NetworkError::permanent, concat(answer, "; it asks for a wait of ", seconds, " s"));
    retry_after_ = static_cast<double>(seconds);
    throw NetworkError(NetworkError::interrupted, answer);
  }

  /// The likely cause of a status.
  std::string advice(const Url& url, long status) const {
    if (const std::string contact = contact_variable(url); !contact.empty() && status == 403) {
      return concat("; the site's User-Agent policy lets it refuse a client that names no valid contact, so ",
                    environment(contact.c_str()).empty() ? "set " : "check that you have set ", contact,
                    " to your email address or your user page's URL");
    }
    if (is_hub(url) && status == 429 && token_.value.empty())
      return "; the limit is higher after `hf auth login`";
    if (status != 401 && status != 403) return "";
    if (!request_.is_hub)
      return request_.url.text() != request_.url.shown() ? "; its password or signature may have expired"
                                                         : "";
    return concat(
        "; the repository does not exist, or it is private or gated and needs a token with access, "
        "from `hf auth login` or in HF_TOKEN\n",
        token_.value.empty() ? "no token was used: " : "the token came from ", token_.origin);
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
    const bool placeholder = is_placeholder_page(part_.path(), target_);
    if (placeholder && (!checksum_ || checksum_.of(part_.path()) != checksum_.digits)) {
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
    if (checksum_.matches(part_.path())) return;
    const std::string actual = checksum_.of(part_.path());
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
  const std::chrono::seconds timeout_{whole_number("M3D_FETCH_TIMEOUT", 30, 1)};
  fs::path target_;
  Checksum checksum_;
  PartialFile part_;
  HubToken token_;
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
  if (const char* variable = offline_variable(request.is_hub))
    throw bad_input(request.url.shown(), ": it is not in the cache, and ", variable, " is set");
  return Download(context, request, target).run();
}

FileMetadata ask_metadata(const Url& file) {
  // huggingface_hub takes any number here, so none is refused.
  const uint64_t seconds = leading_number(environment("HF_HUB_ETAG_TIMEOUT")).value_or(10);
  const std::chrono::seconds timeout(std::clamp<uint64_t>(seconds, 1, longest_wait));
  std::vector<std::string> headers{user_agent()};
  if (const HubToken token = HubToken::find(); !token.value.empty()) headers.push_back(token.header());
  Url url = file;
  for (int redirects = 0;; ++redirects) {
    const Response response = head(url, headers, timeout);
    FileMetadata facts{response.status, commit_in(response), checksum_in(response, false)};
    // A repository that was renamed redirects first. Only the hub is asked, so only it gets the token.
    const std::string location = response.header("location");
    if (!facts.commit.empty() || location.empty() || redirects == max_redirects) return facts;
    url = Url(location, &url);
    if (url.origin() != file.origin()) return facts;
  }
}

io::FileLock lock_folder(const Context& context, const fs::path& folder) {
  return io::FileLock(folder / ".lock",
                      [&] { context.note("waiting for another download into " + folder.string()); });
}

bool is_placeholder_page(const fs::path& file, const fs::path& name) {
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

bool is_readable(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && ::access(path.c_str(), R_OK) == 0;
}

std::string read_if_present(const fs::path& path) {
  return is_present(path) ? std::string(io::MappedFile(path).bytes()) : "";
}

}  // namespace m3d::fetch
