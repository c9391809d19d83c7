// Numbers, lists and names as a message shows them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace m3d {

/// Counts insertions, deletions, substitutions and swaps of neighbours, ignoring case.
std::size_t edit_distance(std::string_view a, std::string_view b);

/// The candidate that `word` is most likely a misspelling of, or "" if none is close.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);

/// "a, b or c", with `last` as the last separator's word.
std::string listed(const std::vector<std::string>& words, std::string_view last = "or");

/// Text in double quotes, with URLs redacted and control characters escaped, and truncated if it is long.
std::string in_quotes(std::string_view text);

/// "1.5 GiB".
std::string byte_size(uint64_t bytes);

/// "124,439,808".
std::string grouped(int64_t number);

/// "1 token" or "1,024 tokens".
std::string counted(int64_t number, std::string_view noun);

/// "3.14", rounded to so many decimals.
std::string fixed(double number, int decimals);

}  // namespace m3d
