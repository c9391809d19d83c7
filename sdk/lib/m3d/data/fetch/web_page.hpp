// Recognises the page that a server sends in place of a file, to ask for a sign-in or to report an error.
#pragma once

#include <m3d/support/text/ascii.hpp>

namespace m3d::fetch {

/// True if text that starts with `head` is HTML.
inline bool is_web_page(std::string_view head) {
  if (head.starts_with("\xEF\xBB\xBF")) head.remove_prefix(3);
  for (head = text::trim_left(head); head.starts_with("<?xml") || head.starts_with("<!--");) {
    const std::string_view closer = head[1] == '?' ? "?>" : "-->";
    const size_t end = head.find(closer);
    if (end == text::npos) return false;
    head = text::trim_left(head.substr(end + closer.size()));
  }
  const auto starts = {"<!doctype html", "<html", "<head>", "<body", "<meta ", "<script", "<form "};
  return std::ranges::any_of(starts,
                             [&](const char* start) { return text::starts_with_any_case(head, start); });
}

}  // namespace m3d::fetch
