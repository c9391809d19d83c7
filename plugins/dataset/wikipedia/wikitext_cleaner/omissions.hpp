// Omissions: places where the cleaner removed what may have stood for words, such as an unknown template.
// A mark there names the cause. It passes through the later passes, so it goes when its table or caption
// goes. A sentence that still has one at the end is dropped.
#pragma once

#include <m3d/support/text/ascii.hpp>
#include <unordered_map>

#include "cleaner.hpp"

namespace m3d::wikitext {

/// A mark is this byte and the cause's number, as three hexadecimal digits from 0x10 to 0x1F. XML can hold
/// none of these bytes.
inline constexpr char omission = '\x02';
inline constexpr size_t omission_bytes = 4;

/// Spaces, holes and the bytes of marks.
inline constexpr text::ByteSet blanks = text::ByteSet(" ").with_controls();

/// True if `text` starts with a complete mark.
bool starts_with_omission(std::string_view text);

/// True if the line `text` ends as a sentence does, with any closing quotes and brackets.
bool ends_as_sentence(std::string_view text);
/// True if a sentence cannot start as `text` does, as with a small letter or a comma.
bool continues_sentence(std::string_view text);
/// True if what follows `text` would start an item in round brackets, as after "Orl (" or "Orl (a; ".
bool opens_item_in_brackets(std::string_view text);

/// The omissions of one page.
class Omissions {
 public:
  explicit Omissions(Dropped& dropped) : dropped_(dropped) {}

  /// The mark for a cause such as "{{inflation}}" or "<math>".
  std::string mark(const std::string& cause);
  /// The cause of the mark that `text` starts with.
  const std::string& cause(std::string_view text) const;

  /// Removes each sentence with a mark from a tidy line, and counts it. A mark that merely stands between
  /// sentences goes alone.
  void drop_sentences(std::string& line);

 private:
  Dropped& dropped_;
  std::vector<std::string> causes_{"other markup"};
  std::unordered_map<std::string, size_t> numbers_;
};

}  // namespace m3d::wikitext
