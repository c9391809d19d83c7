// Helpers for names and words that several passes share.
#include <utf8proc.h>

#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/utf8.hpp>

#include "passes.hpp"

namespace m3d::wikitext {
namespace {

/// Prefixes that look like a language's code, and lead to other sites.
constexpr std::string_view other_sites = "mw wp doi hdl rfc voy wmf iso oed gbif";

}  // namespace

std::string fold(std::string_view name) {
  std::string folded;
  for (size_t at = 0; at < name.size();) {
    if (const char byte = name[at]; text::is_ascii(byte)) {
      folded += byte == '_' ? ' ' : text::to_lower(byte);
      ++at;
    } else {
      text::append_utf8(folded,
                        utf8proc_tolower(static_cast<utf8proc_int32_t>(text::next_code_point(name, at))));
    }
  }
  return std::string(text::trim(folded));
}

bool is_language(std::string_view prefix) {
  const size_t code_size = std::min(prefix.size(), prefix.find('-'));
  return prefix == "simple" || prefix == "tokipona" || prefix == "minnan" ||
         ((code_size == 2 || code_size == 3) && !text::is_among<other_sites>(prefix) &&
          std::all_of(prefix.begin(), prefix.end(), [](char c) { return text::is_lower(c) || c == '-'; }));
}

bool has_letter_or_digit(std::string_view line) {
  for (size_t at = 0; at < line.size();) {
    const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(text::next_code_point(line, at)));
    if ((category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO) ||
        category == UTF8PROC_CATEGORY_ND) {
      return true;
    }
  }
  return false;
}

size_t raise_number(std::string_view markup, std::string& out) {
  constexpr std::u32string_view plain = U"0123456789+-−";
  constexpr std::u32string_view raised = U"⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻";
  constexpr std::string_view minus = "&minus;";
  size_t done = 0;
  for (size_t at = 0; at < markup.size(); done = at) {
    const bool is_minus = markup.substr(at).starts_with(minus);
    if (is_minus) at += minus.size();
    const size_t index = plain.find(is_minus ? U'-' : text::next_code_point(markup, at));
    if (index == text::npos) break;
    text::append_utf8(out, raised[index]);
  }
  return done;
}

}  // namespace m3d::wikitext
