#include <algorithm>
#include <cctype>
#include <m3d/support/text/redaction.hpp>

namespace m3d {
namespace {

constexpr std::string_view scheme_end = "://";
constexpr std::size_t nowhere = std::string_view::npos;

/// False if what follows the host is no port number.
bool is_host(std::string_view authority) {
  const std::size_t colon = authority.find(':', authority.rfind(']') + 1);  // IPv6 has its own in brackets.
  return colon == nowhere || authority.find_first_not_of("0123456789", colon + 1) == nowhere;
}

/// The path may hold further URLs, as that of a proxy does.
std::string redact_url(std::string_view url) {
  const std::size_t query = url.find_first_of("?#", url.find(scheme_end));
  const std::size_t last_at = url.rfind('@');
  const std::string_view address = url.substr(0, query);
  std::string result;
  std::size_t done = 0;
  for (std::size_t mark = address.find(scheme_end); mark != nowhere; mark = address.find(scheme_end, done)) {
    const std::size_t start = mark + scheme_end.size();
    result += address.substr(done, start - done);
    done = start;
    const std::string_view authority = address.substr(start, address.find('/', start) - start);
    if (const std::size_t at = authority.rfind('@'); at != nowhere) {
      result += "***";
      done += at;
    } else if (!is_host(authority) && last_at != nowhere && last_at > start) {
      return result + "***";  // A password holds a bare "/", "?" or "#", so its end is unknown.
    }
  }
  result += address.substr(done);
  return query == nowhere ? result : result + url[query] + "***";
}

}  // namespace

bool is_url(std::string_view text) {
  const std::size_t mark = text.find(scheme_end);
  return mark != nowhere && mark > 0 && std::ranges::all_of(text.substr(0, mark), [](unsigned char c) {
           return std::isalnum(c) != 0 || c == '+';
         });
}

std::string redact_message(std::string_view message) {
  std::string result;
  for (std::size_t mark = message.find(scheme_end); mark != nowhere; mark = message.find(scheme_end)) {
    std::string_view head = message.substr(0, message.find_first_of(" \t\r\n\"", mark));
    // Punctuation after a URL belongs to the sentence.
    head = head.substr(0, head.find_last_not_of(":;,.)]'`\\") + 1);
    result += redact_url(head);
    message.remove_prefix(head.size());
  }
  return result += message;
}

std::string redact_value(std::string_view value) {
  return is_url(value) ? redact_url(value) : redact_message(value);
}

}  // namespace m3d
