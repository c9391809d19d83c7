// Finds a literal text or a regular expression.
#pragma once

#include <memory>

#include "description.hpp"

namespace m3d::tokenizer {

/// The bytes [begin, end) of a text.
struct Range {
  std::size_t begin;
  std::size_t end;
};

class Matcher {
 public:
  virtual ~Matcher() = default;

  /// The first match from `from` on. If there is none, the empty range at the text's end.
  virtual Range find(std::string_view text, std::size_t from) const = 0;
  /// True if no match holds this visible character, or depends on what lies beyond it.
  virtual bool stops_at(std::string_view /*character*/) const { return false; }
};

/// `source` is the file, for messages.
std::unique_ptr<Matcher> make_matcher(const Pattern& pattern, const std::string& source);

/// Appends `text` with `content` in place of each match. See Normalizer::apply for `first_bytes`.
void replace_all(const Matcher& matcher, std::string_view text, std::string_view content,
                 std::size_t& first_bytes, std::string& out);

}  // namespace m3d::tokenizer
