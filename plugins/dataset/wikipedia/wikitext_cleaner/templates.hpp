// The table of templates. A dump holds no expanded text, so the table says which words each one stands for.
#pragma once

#include <unordered_map>

#include "cleaner.hpp"
#include "pattern.hpp"

namespace m3d::wikitext {

class Templates {
 public:
  /// MediaWiki's limit on a title.
  static constexpr size_t max_name_bytes = 255;

  struct Entry {
    std::string language;
    std::vector<Pattern> patterns;  ///< The first that fits is used.
    bool is_pronunciation = false;
    int layer = 0;  ///< 0 if it is built in, else the number of the user's file.
  };

  /// Adds the entries of a TOML text. `file` names it in errors.
  void read(std::string_view toml, const std::string& file, int layer);
  uint64_t hash() const { return hash_; }

  /// Sets `words` to those of the template whose braces hold `call`, and returns the entry that gave them.
  /// If none fits, it returns null and sets `words` to the template's name, which may be empty.
  const Entry* render(std::string_view call, const Site& site, std::string& words) const;

 private:
  class Reader;
  class Choice;
  /// A name with a "*".
  struct Wildcard {
    std::string prefix;
    std::string suffix;
  };

  void add(const std::string& folded_name, std::shared_ptr<const Entry> entry);
  const Entry* render_named(std::string_view name, std::string_view arguments, const Site& site,
                            std::string& words) const;

  /// By folded name, in the order read.
  std::unordered_map<std::string, std::vector<std::shared_ptr<const Entry>>> entries_;
  std::vector<Wildcard> wildcards_;  ///< The longest first.
  WordLists lists_;
  uint64_t hash_ = 0;
};

}  // namespace m3d::wikitext
