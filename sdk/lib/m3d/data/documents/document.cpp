#include <m3d/data/documents/document.hpp>
#include <m3d/error.hpp>
#include <m3d/support/text/ascii.hpp>
#include <vector>

namespace m3d::documents {

Format parse_format(std::string_view name) {
  if (name == "auto") return Format::automatic;
  if (name == "text") return Format::text;
  if (name == "json") return Format::json;
  if (name == "doc") return Format::doc;
  if (name == "mediawiki") return Format::mediawiki;
  return Format::plugin;
}

void append_sentence(std::string sentence, Document& document) {
  std::replace(sentence.begin(), sentence.end(), '\n', ' ');
  if (text::is_blank(sentence)) return;
  if (!document.text.empty()) document.text += '\n';
  document.text += text::trim(sentence);
}

std::string Counts::skipped() const {
  std::vector<std::string> parts;
  const auto add = [&](int64_t count, const char* noun, const char* rest, const std::string& example = "") {
    if (count == 0) return;
    parts.push_back(concat(count, " ", noun, count == 1 ? "" : "s", rest));
    if (!example.empty()) parts.back() += concat(count == 1 ? " (" : " (such as ", example, ")");
  };
  add(redirects, "redirect", "");
  add(other_namespaces, "page", " in other namespaces");
  add(without_prose, "article", " with no prose");
  add(empty, "empty document", "");
  add(missing_ends, "missing end", " of a dump");
  add(binary_files.count, "binary file", "", binary_files.first);
  add(other_json_files.count, "JSON file", " without the text's key", other_json_files.first);
  add(metadata_files.count, "file", " of metadata", metadata_files.first);
  add(other_splits.count, "file", " of other splits", other_splits.first);
  add(links, "link", " in archives");
  if (dropped.sentences > 0) {
    constexpr size_t causes_shown = 10;
    add(dropped.sentences, "sentence", " with words that cannot be rendered");
    parts.back() += concat(" (", dropped.commonest(causes_shown), ")");
  }
  std::string phrase;
  for (size_t i = 0; i < parts.size(); ++i) {
    phrase += concat(i == 0 ? "skipped " : i + 1 == parts.size() ? " and " : ", ", parts[i]);
  }
  return phrase;
}

}  // namespace m3d::documents
