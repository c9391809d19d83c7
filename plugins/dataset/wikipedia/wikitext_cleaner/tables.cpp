// The pass that removes tables, line by line.
#include <m3d/support/text/ascii.hpp>

#include "passes.hpp"

namespace m3d::wikitext {
namespace {

constexpr text::ByteSet indentation = text::ByteSet(" :").with_controls();
constexpr text::ByteSet leading_marks = text::ByteSet(" *#:;'").with_controls();

bool is_link_list_item(std::string_view line) {
  if (!line.starts_with('*') && !line.starts_with('#')) return false;
  line.remove_prefix(leading_marks.skip(line));
  return line.starts_with("[http") || line.starts_with("[//") || line.starts_with("http://") ||
         line.starts_with("https://");
}

}  // namespace

std::string drop_tables(std::string_view markup) {
  std::string out;
  out.reserve(markup.size() + 1);
  size_t depth = 0;
  while (!markup.empty()) {
    std::string_view line = text::take_line(markup);
    const std::string_view content = line.substr(indentation.skip(line));
    // A template often stands for a table's end. It is gone by now, so the next heading ends the table.
    if (line.starts_with("==")) depth = 0;
    if (content.starts_with("{|")) {
      if (!text::trim_right(content).ends_with("|}")) ++depth;
      line = {};
    } else if (content.starts_with("|}")) {
      if (depth > 0) --depth;
      line = content.substr(2);
    } else if (content.starts_with('|') || content.starts_with('!')) {
      // A row of a table that a template began, unless it is the rest of a link that spans lines.
      const size_t link_end = content.rfind("]]");
      const bool ends_link = link_end != std::string_view::npos &&
                             (content.find("[[") > content.find("]]") || content.ends_with("]]]]"));
      if (!ends_link) continue;
    } else if (is_link_list_item(line)) {
      continue;
    }
    if (depth == 0) out += line;
    if (depth == 0 || line.empty()) out += '\n';
  }
  return out;
}

}  // namespace m3d::wikitext
