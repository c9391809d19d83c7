// Reads the table of templates from TOML.
#include <toml++/toml.h>

#include <m3d/data/indexed/checksums.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/decoder.hpp>
#include <m3d/support/text/utf8.hpp>
#include <set>

#include "built_in_tables.hpp"
#include "passes.hpp"
#include "templates.hpp"

namespace m3d::wikitext {
namespace {

/// Over ten times the whole built-in table.
constexpr size_t max_table_bytes = size_t{1} << 20;
/// Each name that no entry has is compared with every wildcard.
constexpr size_t max_wildcards = 2000;
/// Each may be tried on a call.
constexpr size_t max_patterns = 32;
/// The TOML parser recurses once for each part of a dotted key.
constexpr std::ptrdiff_t max_dots_in_a_line = 256;

}  // namespace

class Templates::Reader {
 public:
  Reader(Templates& table, const std::string& file, int layer) : table_(table), file_(file), layer_(layer) {}

  void read(std::string_view toml) {
    const toml::table root = parse(toml);
    for (const auto& [name, section] : root) {
      if (name != "templates" && name != "pronunciations" && name != "words") {
        throw error(name, "unknown section \"", name.str(),
                    "\"; entries go below a line such as [templates.en], ",
                    "[pronunciations.en] or [words.en]");
      }
    }
    for_each_key(root, "words", &Reader::read_list);
    for_each_key(root, "templates", &Reader::read_template<false>);
    for_each_key(root, "pronunciations", &Reader::read_template<true>);
  }

 private:
  using Read = void (Reader::*)(const std::string& language, const toml::key& key, const toml::node& value);

  template <class Located, class... Parts>
  Error error(const Located& place, const Parts&... parts) const {
    return bad_input(file_, ":", place.source().begin.line, ": ", parts...);
  }

  toml::table parse(std::string_view toml) const {
    int64_t line = 1;
    for (std::string_view rest = toml; !rest.empty(); ++line) {
      if (std::ranges::count(text::take_line(rest), '.') > max_dots_in_a_line) {
        throw bad_input(file_, ":", line, ": the line has more than the limit of ", max_dots_in_a_line,
                        " dots");
      }
    }
    try {
      return toml::parse(toml);
    } catch (const toml::parse_error& fault) {
      throw error(fault, fault.description(),
                  "; an entry reads \"name\" = \"pattern\", with straight quotes");
    }
  }

  /// Later entries win, so those for all languages come first.
  void for_each_key(const toml::table& root, std::string_view section, Read read_key) {
    const toml::node* node = root.get(section);
    if (node == nullptr) return;
    if (!node->is_table()) throw error(*node, section, " must be a section, such as [", section, ".en]");
    for (const bool general : {true, false}) {
      for (const auto& [name, entries] : *node->as_table()) {
        const std::string language(name.str());
        if (!entries.is_table() || language.size() > 3 || !is_language(language)) {
          throw error(name, "\"", language, "\" is not a language's section; write a code of two or three ",
                      "small letters, as in [", section, ".en], or [", section, ".all]");
        }
        if (general != (language == all_languages)) continue;
        for (const auto& [key, value] : *entries.as_table()) (this->*read_key)(language, key, value);
      }
    }
  }

  const std::string& text_of(const toml::node& value, const toml::key& key) const {
    if (!value.is_string()) throw error(value, "\"", key.str(), "\" needs text in quotes here");
    const std::string& found = value.as_string()->get();
    if (std::ranges::any_of(found,
                            [](char c) { return text::is_ascii(c) && c < ' ' && !text::is_space(c); })) {
      throw error(value, "\"", key.str(), "\" has a control character");
    }
    return found;
  }

  /// An array's words have two keys each: their number, and themselves.
  void read_list(const std::string& language, const toml::key& name, const toml::node& value) {
    const std::string list(name.str());
    if (const toml::table* pairs = value.as_table()) {
      for (const auto& [keys, word] : *pairs) {
        for (const std::string_view key : text::split(keys.str(), '|')) {
          table_.lists_.set(language, list, std::string(key), text_of(word, keys));
        }
      }
    } else if (const toml::array* words = value.as_array()) {
      for (size_t i = 0; i < words->size(); ++i) {
        const std::string& word = text_of((*words)[i], name);
        table_.lists_.set(language, list, concat(i + 1), word);
        table_.lists_.set(language, list, fold(word), word);
      }
    } else {
      throw error(name, "the list \"", list, "\" must read [\"word\", ...] or { key = \"word\", ... }");
    }
  }

  template <bool is_pronunciation>
  void read_template(const std::string& language, const toml::key& names, const toml::node& value) {
    add(names, {language, patterns_of(value, names), is_pronunciation, layer_});
  }

  std::vector<Pattern> patterns_of(const toml::node& value, const toml::key& names) const {
    const toml::array* list = value.as_array();
    const size_t count = list != nullptr ? list->size() : 1;
    if (count == 0 || count > max_patterns) {
      throw error(names, "\"", names.str(), "\" needs 1 to ", max_patterns,
                  " patterns; \"\" stands for no words");
    }
    std::vector<Pattern> patterns;
    for (size_t i = 0; i < count; ++i) {
      const toml::node& node = list != nullptr ? (*list)[i] : value;
      const std::string& pattern = text_of(node, names);
      try {
        patterns.emplace_back(pattern, table_.lists_);
      } catch (const Error& fault) {
        throw error(node, "\"", names.str(), "\": ", fault.what());
      }
    }
    return patterns;
  }

  void add(const toml::key& names, Entry fresh) {
    const auto entry = std::make_shared<const Entry>(std::move(fresh));
    for (const std::string_view written : text::split(names.str(), '|')) {
      const std::string name = fold(written);
      if (name.empty() || name.size() > max_name_bytes || name.find_first_of("{}[]") != text::npos ||
          std::ranges::count(name, '*') > 1) {
        throw error(names, "\"", name.substr(0, text::character_start(name, max_name_bytes)),
                    "\" is not a template's name, which has 1 to ", max_name_bytes,
                    " bytes, no braces or square brackets, and at most one \"*\"");
      }
      if (!seen_.emplace(entry->language, name).second) {
        throw error(names, "\"", name, "\" has two entries for ", entry->language, "; names ignore case");
      }
      table_.add(name, entry);
      if (table_.wildcards_.size() > max_wildcards) {
        throw error(names, "more than the limit of ", max_wildcards, " names have a \"*\"");
      }
    }
  }

  Templates& table_;
  const std::string& file_;
  int layer_;
  std::set<std::pair<std::string, std::string>> seen_;  ///< Languages and names.
};

void Templates::read(std::string_view toml, const std::string& file, int layer) {
  Reader(*this, file, layer).read(toml);
  hash_ = indexed::hash(toml, hash_);
}

std::shared_ptr<const Templates> load_templates(const std::vector<std::string>& paths) {
  static const std::shared_ptr<const Templates> built_in = [] {
    auto table = std::make_shared<Templates>();
    for (const auto& [name, toml] : built_in_tables) table->read(toml, name, 0);
    return table;
  }();
  if (paths.empty()) return built_in;
  auto table = std::make_shared<Templates>(*built_in);
  int layer = 0;
  for (const std::string& path : paths)
    table->read(text::read_text_file(path, max_table_bytes), path, ++layer);
  return table;
}

uint64_t hash(const Templates& templates) { return templates.hash(); }

}  // namespace m3d::wikitext
