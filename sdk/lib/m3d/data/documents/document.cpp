#include <m3d/data/documents/document.hpp>
#include <m3d/error.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/words.hpp>

namespace m3d::documents {
namespace {

/// Further causes are not told apart, so that memory stays flat. The frequent ones turn up early.
constexpr size_t max_causes = 10'000;
constexpr size_t causes_shown = 10;

/// " (a 12, b 3)".
std::string commonest(const std::map<std::string, int64_t>& causes) {
  std::vector<std::pair<int64_t, std::string_view>> ranked;
  ranked.reserve(causes.size());
  for (const auto& [cause, times] : causes) ranked.emplace_back(-times, cause);
  std::ranges::sort(ranked);
  ranked.resize(std::min(causes_shown, ranked.size()));
  std::string list;
  for (const auto& [negated, cause] : ranked)
    list += concat(list.empty() ? " (" : ", ", cause, " ", -negated);
  return list + ")";
}

}  // namespace

std::string unescape_html(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, char>, 4> escapes{
      {{"&amp;", '&'}, {"&lt;", '<'}, {"&gt;", '>'}, {"&quot;", '"'}}};
  std::string plain;
  for (size_t at = text.find('&'); at != text::npos; at = text.find('&')) {
    plain += text.substr(0, at);
    text.remove_prefix(at);
    const auto* escape = std::find_if(escapes.begin(), escapes.end(),
                                      [&](const auto& entry) { return text.starts_with(entry.first); });
    plain += escape != escapes.end() ? escape->second : '&';
    text.remove_prefix(escape != escapes.end() ? escape->first.size() : 1);
  }
  return plain += text;
}

void Counts::add(const Skip& skip) {
  auto total = std::ranges::find_if(by_formats, [&](const SkipTotal& each) {
    return each.sum.noun == skip.noun && each.sum.rest == skip.rest;
  });
  if (total == by_formats.end()) {
    const auto later =
        std::ranges::find_if(by_formats, [&](const SkipTotal& each) { return each.sum.order > skip.order; });
    total = by_formats.insert(later, {{.noun = skip.noun, .rest = skip.rest, .order = skip.order}});
  }
  total->sum.count += skip.count;
  if (skip.cause && (total->causes.size() < max_causes || total->causes.contains(*skip.cause)))
    total->causes[*skip.cause] += skip.count;
}

void append_sentence(std::string sentence, Document& document) {
  std::replace(sentence.begin(), sentence.end(), '\n', ' ');
  if (text::is_blank(sentence)) return;
  if (!document.text.empty()) document.text += '\n';
  document.text += text::trim(sentence);
}

std::string Counts::skipped() const {
  std::vector<std::string> parts;
  const auto add = [&](int64_t count, std::string_view noun, std::string_view rest,
                       const std::string& example = "") {
    if (count == 0) return;
    parts.push_back(concat(count, " ", noun, count == 1 ? "" : "s", rest));
    if (!example.empty()) parts.back() += concat(count == 1 ? " (" : " (such as ", example, ")");
  };
  for (const auto& [sum, causes] : by_formats) {
    if (causes.empty()) add(sum.count, sum.noun, sum.rest);
  }
  add(empty, "empty document", "");
  add(missing_ends, "missing end", " of a dump");
  add(binary_files.count, "binary file", "", binary_files.first);
  add(other_json_files.count, "JSON file", " without the text's key", other_json_files.first);
  add(metadata_files.count, "file", " of metadata", metadata_files.first);
  add(other_splits.count, "file", " of other splits", other_splits.first);
  add(links, "link", " in archives");
  for (const auto& [sum, causes] : by_formats) {
    if (!causes.empty()) add(sum.count, sum.noun, sum.rest + commonest(causes));
  }
  return parts.empty() ? "" : "skipped " + listed(parts, "and");
}

}  // namespace m3d::documents
