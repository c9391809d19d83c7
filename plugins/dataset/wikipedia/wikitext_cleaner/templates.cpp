// Finds the entry of the template table that renders a call.
#include "templates.hpp"

#include <m3d/support/text/ascii.hpp>

#include "passes.hpp"

namespace m3d::wikitext {
namespace {

constexpr text::ByteSet numerals("0123456789IVX");

/// The outermost bytes are compared first, which rules out nearly every name without a call of memcmp.
bool has_ends(std::string_view name, std::string_view prefix, std::string_view suffix) {
  return name.size() >= prefix.size() + suffix.size() && (prefix.empty() || name.front() == prefix.front()) &&
         (suffix.empty() || name.back() == suffix.back()) && name.starts_with(prefix) &&
         name.ends_with(suffix);
}

}  // namespace

/// Picks among the entries of one name.
class Templates::Choice {
 public:
  Choice(const Templates& table, const Site& site, std::string_view name, std::string_view arguments)
      : table_(table), language_(site.language()), name_(name), text_(arguments) {}

  /// The latest entry of the page's language that fits. If the language is not known, the user's entries
  /// come first, and then the one that finds a use for the most arguments.
  const Entry* among(const std::string& key, std::string& words) {
    const auto found = table_.entries_.find(key);
    if (found == table_.entries_.end()) return nullptr;
    const Entry* best = nullptr;
    std::pair<int, int> best_rank;
    for (size_t i = found->second.size(); i-- > 0;) {
      const Entry* entry = found->second[i].get();
      if (!language_.empty() && entry->language != language_ && entry->language != all_languages) continue;
      const std::optional<int> filled = fill(*entry);
      if (!filled || (best != nullptr && std::pair(entry->layer, *filled) < best_rank)) continue;
      best = entry;
      best_rank = {entry->layer, *filled};
      words.swap(candidate_);
      if (!language_.empty()) break;
    }
    return best;
  }

 private:
  std::optional<int> fill(const Entry& entry) {
    std::string_view language = language_.empty() ? entry.language : language_;
    if (language == all_languages) language = "en";
    candidate_.clear();
    for (const Pattern& pattern : entry.patterns) {
      if (pattern.empty()) return 0;
      if (!arguments_) arguments_.emplace(name_, text_);
      if (const std::optional<int> filled =
              pattern.fill({*arguments_, table_.lists_, language}, candidate_)) {
        return filled;
      }
    }
    return {};
  }

  const Templates& table_;
  const std::string& language_;
  std::string_view name_;
  std::string_view text_;
  std::optional<Arguments> arguments_;  ///< Parsed on demand: most long calls stand for no words.
  std::string candidate_;
};

void Templates::add(const std::string& folded_name, std::shared_ptr<const Entry> entry) {
  auto& entries = entries_[folded_name];
  const size_t star = folded_name.find('*');
  if (star != text::npos && entries.empty()) {
    const auto shorter =
        std::partition_point(wildcards_.begin(), wildcards_.end(), [&](const Wildcard& other) {
          return other.prefix.size() + other.suffix.size() + 1 >= folded_name.size();
        });
    wildcards_.insert(shorter, {folded_name.substr(0, star), folded_name.substr(star + 1)});
  }
  entries.push_back(std::move(entry));
}

const Templates::Entry* Templates::render(std::string_view call, const Site& site, std::string& words) const {
  call = text::trim_left(call);
  if (site.namespace_of(call) == Site::template_namespace) call.remove_prefix(call.find(':') + 1);
  const size_t bar = std::min(call.size(), call.find('|'));
  std::string_view name = text::trim(call.substr(0, bar));
  const Entry* entry = render_named(name, call.substr(std::min(call.size(), bar + 1)), site, words);
  // A parser function has its first argument after a colon, as in {{formatnum:1000}}.
  if (const size_t colon = name.find(':'); entry == nullptr && colon != text::npos) {
    name = name.substr(0, colon + 1);
    entry = render_named(name, call.substr(call.find(':') + 1), site, words);
  }
  if (entry == nullptr) words = name.size() <= max_name_bytes ? fold(name) : "";
  return entry;
}

const Templates::Entry* Templates::render_named(std::string_view name, std::string_view arguments,
                                                const Site& site, std::string& words) const {
  if (name.size() > max_name_bytes) return nullptr;
  Choice choice(*this, site, name, arguments);
  const std::string folded = fold(name);
  if (const Entry* entry = choice.among(folded, words)) return entry;
  if (const size_t number = numerals.skip(name); number > 0) {
    if (const Entry* entry = choice.among("<n>" + folded.substr(number), words)) return entry;
  }
  for (const auto& [prefix, suffix] : wildcards_) {
    if (!has_ends(folded, prefix, suffix)) continue;
    if (const Entry* entry = choice.among(std::string(prefix).append("*").append(suffix), words))
      return entry;
  }
  return nullptr;
}

}  // namespace m3d::wikitext
