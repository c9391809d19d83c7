// Keeps the secrets of URLs out of all that is stored or printed.
//
// A URL's user and password become "***", and so do its query and fragment, which may hold a signature:
// "https://***@host/file?***". Redacting the result changes nothing.
#pragma once

#include <string>
#include <string_view>

namespace m3d {

/// True for text that starts with a scheme, such as "https://".
bool is_url(std::string_view text);

/// For prose, in which a URL ends at a space or a double quote.
std::string redact_message(std::string_view message);

/// For one value of a config. If it is a URL, that runs to its end. Any other is prose.
std::string redact_value(std::string_view value);

}  // namespace m3d
