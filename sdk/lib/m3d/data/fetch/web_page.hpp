// Recognises the page that a server sends in place of a file, to ask for a sign-in or to report an error.
#pragma once

#include <m3d/support/text/ascii.hpp>

namespace m3d::fetch {

/// What follows the XML declarations and comments that `head` starts with. Empty if one is not closed.
inline std::string_view skip_xml_prolog(std::string_view head) {
  for (head = text::trim_left(head); head.starts_with("<?xml") || head.starts_with("<!--");) {
    const std::string_view closer = head[1] == '?' ? "?>" : "-->";
    head.remove_prefix(std::min(head.size(), head.find(closer)));
    text::consume(head, closer);
  }
  return head;
}

/// True if text that starts with `head` is HTML.
inline bool is_web_page(std::string_view head) {
  head = skip_xml_prolog(head.substr(head.starts_with("\xEF\xBB\xBF") ? 3 : 0));
  const auto starts = {"<!doctype html", "<html", "<head>", "<body", "<meta ", "<script", "<form "};
  return std::ranges::any_of(starts,
                             [&](const char* start) { return text::starts_with_any_case(head, start); });
}

}  // namespace m3d::fetch
