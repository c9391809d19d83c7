// One HTTP request, through libcurl. The caller handles redirects and retries.
#pragma once

#include <chrono>
#include <functional>
#include <m3d/error.hpp>
#include <map>
#include <optional>
#include <vector>

namespace m3d::fetch {

/// The number that `text` starts with.
std::optional<uint64_t> leading_number(std::string_view text);

/// An http or https address.
class Url {
 public:
  /// `text` may be relative to `base`. Any other text is bad input.
  explicit Url(std::string_view text, const Url* base = nullptr);

  const std::string& text() const { return text_; }
  /// "scheme://host:port".
  const std::string& origin() const { return origin_; }
  /// For messages: with no password, and no query, which may be a signature.
  const std::string& shown() const { return shown_; }
  /// What identifies the file: all but the password, the fragment and a signature. The rest may be secret
  /// too.
  const std::string& identity() const { return identity_; }
  /// The last part of the path, decoded.
  const std::string& file_name() const { return file_name_; }
  bool is_secure() const { return origin_.starts_with("https:"); }
  /// True if its host is `domain`, or lies below it.
  bool is_in(std::string_view domain) const { return concat(".", host_).ends_with(concat(".", domain)); }

 private:
  std::string text_;
  std::string host_;
  std::string origin_;
  std::string identity_;
  std::string shown_;
  std::string file_name_;
};

struct Response {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< By lowercase name.

  std::string header(const std::string& name) const;
  /// How long the server asks the client to wait, by its RateLimit or Retry-After header. 0 if it does not
  /// say.
  uint64_t seconds_to_wait() const;
};

/// A request that got no complete answer.
struct NetworkError : std::runtime_error {
  enum Kind {
    unreachable,  ///< No connection was made.
    interrupted,
    permanent,  ///< Trying again cannot help: an untrusted certificate, say.
  } kind;

  NetworkError(Kind cause, const std::string& message) : std::runtime_error(message), kind(cause) {}
};

/// Receives a successful response. The bodies of other responses are not read.
struct Receiver {
  std::function<void(const Response&)> start;
  std::function<void(std::string_view)> write;
};

/// Sends a GET. It gives up when under a kilobyte arrives within `timeout`.
Response get(const Url& url, const std::vector<std::string>& headers, std::chrono::seconds timeout,
             const Receiver& receiver);
/// Sends a HEAD.
Response head(const Url& url, const std::vector<std::string>& headers, std::chrono::seconds timeout);

}  // namespace m3d::fetch
