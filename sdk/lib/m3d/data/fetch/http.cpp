#include <curl/curl.h>

#include <ctime>
#include <m3d/data/fetch/environment.hpp>
#include <m3d/data/fetch/http.hpp>
#include <m3d/support/text/ascii.hpp>
#include <memory>

namespace m3d::fetch {
namespace {

using Clock = std::chrono::steady_clock;

/// The parameters that go with a signature in the URLs of S3, CloudFront, Google Cloud Storage and Azure. Any
/// other one may choose the file, even if it is named "token" or "key".
constexpr std::string_view signing_names =
    "signature sig expires awsaccesskeyid googleaccessid key-pair-id policy "
    "sv ss srt sp st se sr si sip spr sdd ses skoid sktid skt ske sks skv saoid suoid scid";

std::string without_signature(const std::string& query) {
  std::string rest;
  bool is_signed = false;
  for (std::string_view parameters = query; !parameters.empty();) {
    const std::string_view parameter = text::take_line(parameters, '&');
    const std::string name = text::to_lower(parameter.substr(0, parameter.find('=')));
    is_signed |= name == "sig" || name.ends_with("signature");
    if (!name.starts_with("x-amz-") && !name.starts_with("x-goog-") && !text::is_among<signing_names>(name))
      rest += concat(rest.empty() ? "" : "&", parameter);
  }
  return is_signed ? rest : query;
}

/// For text that is no URL, in which only what lies between the last "@" and the query is surely no secret.
std::string_view harmless_part(std::string_view url) {
  const std::size_t start = url.rfind('@') + 1;
  const std::size_t query = url.find_first_of("?#");
  return start < query ? url.substr(start, query - start) : "a URL";
}

/// Encodes what a browser would: spaces and non-ASCII bytes after the host.
std::string escape(std::string_view url) {
  const std::size_t path = url.find('/', url.find("://") + 3);
  std::string result(url.substr(0, path));
  for (const char c : url.substr(result.size())) {
    const auto byte = static_cast<unsigned char>(c);
    const char* digits = "0123456789ABCDEF";
    result += byte == ' ' || byte >= 0x80 ? concat('%', digits[byte >> 4], digits[byte & 15]) : concat(c);
  }
  return result;
}

NetworkError::Kind kind_of(CURLcode code) {
  switch (code) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT:
      return NetworkError::unreachable;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
      return NetworkError::permanent;
    default:
      return NetworkError::interrupted;
  }
}

class Exchange {
 public:
  Exchange(std::chrono::seconds timeout, const Receiver& receiver) : timeout_(timeout), receiver_(receiver) {
    static const CURLcode initialized = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (initialized == CURLE_OK) handle_.reset(curl_easy_init());
    if (!handle_) throw failure("libcurl cannot start");
  }

  Response run(const Url& url, const std::vector<std::string>& headers, bool head_only) {
    std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> list(nullptr, curl_slist_free_all);
    for (const std::string& header : headers) list.reset(curl_slist_append(list.release(), header.c_str()));
    std::array<char, CURL_ERROR_SIZE> reason{};
    set(CURLOPT_URL, url.text().c_str());
    set(CURLOPT_HTTPHEADER, list.get());
    set(CURLOPT_ERRORBUFFER, reason.data());
    set(CURLOPT_NOBODY, head_only ? 1L : 0L);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, static_cast<long>(timeout_.count()));
    set(CURLOPT_BUFFERSIZE, 256L << 10);
    set(CURLOPT_WRITEFUNCTION, &Exchange::on_data);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_XFERINFOFUNCTION, &Exchange::on_tick);
    set(CURLOPT_XFERINFODATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
    follow_environment(url);

    const CURLcode code = curl_easy_perform(handle_.get());
    set(CURLOPT_ERRORBUFFER, static_cast<char*>(nullptr));
    if (error_) std::rethrow_exception(error_);
    if (code == CURLE_ABORTED_BY_CALLBACK) {
      throw NetworkError(NetworkError::interrupted,
                         concat("the server stalled for ", timeout_.count(), " s"));
    }
    const bool body_declined = response_.status != 0 && !succeeded();
    if (code != CURLE_OK && !body_declined) {
      throw NetworkError(kind_of(code), reason[0] != 0 ? reason.data() : curl_easy_strerror(code));
    }
    if (response_.status == 0) start();
    return response_;
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(handle_.get(), option, value);
  }

  /// libcurl reads the other proxy variables itself, and none of these.
  void follow_environment(const Url& url) {
    const std::string bundle =
        environment("CURL_CA_BUNDLE", environment("SSL_CERT_FILE", environment("REQUESTS_CA_BUNDLE")));
    if (!bundle.empty()) set(CURLOPT_CAINFO, bundle.c_str());
    if (const std::string folder = environment("SSL_CERT_DIR"); !folder.empty())
      set(CURLOPT_CAPATH, folder.c_str());
    const std::string proxy = environment("HTTP_PROXY");
    if (!url.is_secure() && !proxy.empty() && environment("http_proxy").empty())
      set(CURLOPT_PROXY, proxy.c_str());
  }

  bool succeeded() const { return response_.status == 200 || response_.status == 206; }

  void start() {
    curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &response_.status);
    for (curl_header* header = nullptr;
         (header = curl_easy_nextheader(handle_.get(), CURLH_HEADER, -1, header)) != nullptr;) {
      const std::string name = text::to_lower(header->name);
      std::string& value = response_.headers[name];
      // Each of several limits may have a line of its own.
      value = name == "ratelimit" && !value.empty() ? concat(value, ",", header->value) : header->value;
    }
    if (succeeded()) receiver_.start(response_);
  }

  static std::size_t on_data(char* data, std::size_t /*one*/, std::size_t size, void* pointer) noexcept {
    auto& self = *static_cast<Exchange*>(pointer);
    try {
      if (self.response_.status == 0) self.start();
      if (!self.succeeded()) return 0;
      self.receiver_.write({data, size});
      return size;
    } catch (...) {
      self.error_ = std::current_exception();
      return 0;
    }
  }

  static int on_tick(void* pointer, curl_off_t /*total*/, curl_off_t received, curl_off_t /*to_send*/,
                     curl_off_t /*sent*/) noexcept {
    auto& self = *static_cast<Exchange*>(pointer);
    if (received >= self.received_at_mark_ + 1024) {
      self.received_at_mark_ = received;
      self.mark_ = Clock::now();
    }
    // The margin lets a connection's own time limit come first, with its better message.
    return Clock::now() - self.mark_ > self.timeout_ + std::chrono::milliseconds(100) ? 1 : 0;
  }

  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_{nullptr, curl_easy_cleanup};
  std::chrono::seconds timeout_;
  const Receiver& receiver_;
  Response response_;
  std::exception_ptr error_;
  Clock::time_point mark_ = Clock::now();
  curl_off_t received_at_mark_ = 0;
};

using UrlHandle = std::unique_ptr<CURLU, decltype(&curl_url_cleanup)>;

std::string part_of(const UrlHandle& url, CURLUPart which, unsigned flags = 0) {
  char* value = nullptr;
  curl_url_get(url.get(), which, &value, flags);
  const std::unique_ptr<char, decltype(&curl_free)> owned(value, curl_free);
  return value != nullptr ? value : "";
}

}  // namespace

std::optional<uint64_t> leading_number(std::string_view text) {
  uint64_t value = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  return result.ec == std::errc() ? std::optional(value) : std::nullopt;
}

Url::Url(std::string_view text, const Url* base) {
  const UrlHandle url(curl_url(), curl_url_cleanup);
  if (base != nullptr) curl_url_set(url.get(), CURLUPART_URL, base->text_.c_str(), 0);
  const CURLUcode code = curl_url_set(url.get(), CURLUPART_URL, escape(text).c_str(), 0);
  const std::string scheme = part_of(url, CURLUPART_SCHEME);
  if (code != CURLUE_OK || (scheme != "http" && scheme != "https")) {
    const bool has_password = code != CURLUE_OK && text.find('@') != std::string_view::npos;
    throw bad_input(harmless_part(text), ": this is not an http or https address",
                    code != CURLUE_OK ? concat(": ", curl_url_strerror(code)) : "",
                    has_password ? "; in a password, write / ? # @ as %2F %3F %23 %40" : "");
  }
  text_ = part_of(url, CURLUPART_URL);
  host_ = text::to_lower(part_of(url, CURLUPART_HOST));
  origin_ = concat(scheme, "://", host_, ":", part_of(url, CURLUPART_PORT, CURLU_DEFAULT_PORT));
  const std::string path = part_of(url, CURLUPART_PATH, CURLU_URLDECODE);
  file_name_ = path.substr(path.rfind('/') + 1);
  const std::string user = part_of(url, CURLUPART_USER);
  const std::string query = without_signature(part_of(url, CURLUPART_QUERY));
  for (const CURLUPart secret : {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_QUERY, CURLUPART_FRAGMENT}) {
    curl_url_set(url.get(), secret, nullptr, 0);
  }
  shown_ = part_of(url, CURLUPART_URL);
  identity_ = concat(user, user.empty() ? "" : "@", shown_, query.empty() ? "" : "?", query);
  if (user == "***" || query == "***") {
    throw bad_input(shown_, ": this URL has *** for its password or its query, as m3d stores and shows it; ",
                    "give the whole one");
  }
}

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

uint64_t Response::seconds_to_wait() const {
  // `"api";r=0;t=55` says that no request remains, and that the count starts again in 55 seconds.
  std::string limits = header("ratelimit");
  std::erase(limits, ' ');
  uint64_t seconds = 0;
  for (const std::string_view limit : text::split(limits, ',')) {
    const auto parameter = [&](std::string_view start) {
      const std::size_t at = limit.find(start);
      return at != std::string_view::npos ? leading_number(limit.substr(at + start.size())) : std::nullopt;
    };
    const std::optional<uint64_t> reset = parameter(";t=");
    // It is rounded down, hence one more.
    if (status == 429 && parameter(";r=") == 0U && reset) seconds = std::max(seconds, *reset + 1);
  }
  if (seconds > 0) return seconds;
  const std::string after = header("retry-after");  // Seconds, or a date.
  const std::time_t until_date = curl_getdate(after.c_str(), nullptr) - std::time(nullptr);
  return leading_number(after).value_or(std::max<std::time_t>(until_date, 0));
}

Response get(const Url& url, const std::vector<std::string>& headers, std::chrono::seconds timeout,
             const Receiver& receiver) {
  return Exchange(timeout, receiver).run(url, headers, false);
}

Response head(const Url& url, const std::vector<std::string>& headers, std::chrono::seconds timeout) {
  const Receiver nobody{[](const Response&) {}, [](std::string_view) {}};
  return Exchange(timeout, nobody).run(url, headers, true);
}

}  // namespace m3d::fetch
