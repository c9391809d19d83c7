// The wikitext cleaner: turns MediaWiki markup into prose. passes.hpp lists its steps.
//
//     Site site(load_templates({"mine.toml"}));
//     site.set_language("fr");
//     Dropped dropped;
//     const std::string prose = clean(markup, site, dropped);
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace m3d::wikitext {

class Templates;

/// The built-in table of templates, extended by the TOML files at `paths`, of which later ones win. Threads
/// may share it. A faulty file is bad input, with its line and the cause. docs/wikipedia.md has the format.
std::shared_ptr<const Templates> load_templates(const std::vector<std::string>& paths = {});

/// Changes with the contents of the built-in table and of the user's files, for a cache's key.
uint64_t hash(const Templates& templates);

/// The language, templates and namespaces of a wiki. The namespaces start with the English names, which
/// every wiki accepts, and with common aliases, which a dump does not list.
class Site {
 public:
  static constexpr int file_namespace = 6;
  static constexpr int template_namespace = 10;
  static constexpr int category_namespace = 14;

  explicit Site(std::shared_ptr<const Templates> templates = load_templates());

  /// Takes a dump's xml:lang ("pt-BR") or its <dbname> ("ptwiki"). One that names no language is ignored.
  void set_language(std::string_view name);
  /// A code such as "pt"; empty if it is not known.
  const std::string& language() const { return language_; }
  const Templates& templates() const { return *templates_; }

  void add_namespace(int number, std::string_view name);
  /// The number of the namespace that a title or a link's target starts with; 0 for an article.
  int namespace_of(std::string_view title) const;

 private:
  std::shared_ptr<const Templates> templates_;
  std::string language_;
  std::map<std::string, int> numbers_;  ///< By folded name.
};

/// Counts the sentences that were left out because words of theirs could not be rendered, by the first cause
/// in each, such as "{{inflation}}" or "<math>".
using Dropped = std::map<std::string, int64_t>;

/// True for a page that only points to another, in any language.
bool is_redirect(std::string_view markup);

/// The prose of a page: a line for each paragraph, list item and heading with text below it, and no final
/// newline. Sentences that would lack words are left out, and added to `dropped`. Valid UTF-8 gives valid
/// UTF-8 of at most twice the size. The time is linear, however the markup is nested or left open.
std::string clean(std::string_view markup, const Site& site, Dropped& dropped);
std::string clean(std::string_view markup, const Site& site);

}  // namespace m3d::wikitext
