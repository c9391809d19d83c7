// The passes of `clean`, in order. Each takes linear time.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cleaner.hpp"
#include "omissions.hpp"

namespace m3d::wikitext {

/// Marks where something that stands for no words was removed, so that the last pass mends the punctuation
/// there and nowhere else. XML cannot hold this character.
inline constexpr char hole = '\x01';

/// Renders templates, and removes comments and tags. What must stay literal becomes character references.
std::string preprocess(std::string_view markup, const Site& site, Omissions& omissions);
/// Removes tables, and list items that are only a pointer to another site.
std::string drop_tables(std::string_view markup);
/// Replaces links with their text, and removes files, categories, emphasis and magic words.
std::string flatten_inline(std::string_view markup, const Site& site);
/// Makes a line of each paragraph, list item and heading, without the sentences that lack words.
std::string lay_out(std::string_view markup, Omissions& omissions);

/// Sets `line` to `block` with entities decoded, white space collapsed and holes closed. Omissions stay,
/// unless the sentence is plainly complete without them.
void tidy(std::string_view block, std::string& line);

struct Entity {
  char32_t code;
  size_t size;  ///< In the markup.
};
/// The character reference that `markup` starts with, such as "&eacute;" or "&#xE9;".
std::optional<Entity> read_entity(std::string_view markup);

/// Lower case, with spaces for underscores and none at the ends.
std::string fold(std::string_view name);
/// True for "de", "ceb", "simple" and "zh-min-nan".
bool is_language(std::string_view prefix);
bool has_letter_or_digit(std::string_view line);
inline bool is_in(std::u32string_view set, char32_t code) { return set.find(code) != text::npos; }

/// Appends the digits and signs that `markup` starts with as superscripts, and returns their size in it.
size_t raise_number(std::string_view markup, std::string& out);

}  // namespace m3d::wikitext
