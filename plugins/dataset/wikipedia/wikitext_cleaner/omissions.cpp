#include "omissions.hpp"

#include <utf8proc.h>

#include <m3d/data/sentences/sentences.hpp>
#include <m3d/support/text/utf8.hpp>

#include "passes.hpp"

namespace m3d::wikitext {
namespace {

using text::npos;
constexpr size_t max_causes_in_a_page = 16 * 16 * 16;
constexpr unsigned first_digit = 0x10;
/// How far back an opening bracket is sought, which keeps the time linear.
constexpr size_t max_bracket_bytes = 300;

/// Chinese has no capitals, but no sentence starts with these.
constexpr std::u32string_view chinese_particles = U"是的和与與及等";

utf8proc_category_t category_of(char32_t code) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

/// Removes the last character of `text` and returns it, or 0.
char32_t take_last(std::string_view& text) {
  const char32_t code = text::last_code_point(text);
  text = text.substr(0, text::character_start(text, text.size() - 1));
  return code;
}

bool is_quotation_mark(char32_t code) {
  return is_in(U"\"'„「『", code) || category_of(code) == UTF8PROC_CATEGORY_PI ||
         category_of(code) == UTF8PROC_CATEGORY_PF;
}

}  // namespace

bool starts_with_omission(std::string_view text) {
  return text.size() >= omission_bytes && text.front() == omission &&
         std::ranges::all_of(text.substr(1, omission_bytes - 1),
                             [](unsigned char digit) { return digit / 16 == first_digit / 16; });
}

bool ends_as_sentence(std::string_view text) {
  constexpr int max_closers = 4;
  for (int closers_seen = 0; closers_seen <= max_closers; ++closers_seen) {
    const char32_t code = take_last(text);
    if (is_in(U".!?…。！？؟।", code)) return true;
    if (!is_quotation_mark(code) && category_of(code) != UTF8PROC_CATEGORY_PE) break;
    if (code == U'»' && text.ends_with(' ')) text.remove_suffix(1);  // French sets it off.
  }
  return false;
}

bool continues_sentence(std::string_view text) {
  if (text.empty()) return false;
  size_t at = 0;
  char32_t code = text::next_code_point(text, at);
  if (is_quotation_mark(code)) code = text::first_code_point(text::trim_left(text.substr(at)));
  const bool is_hiragana = code >= 0x3041 && code <= 0x309F;
  if (is_hiragana || is_in(chinese_particles, code)) return true;
  const utf8proc_category_t kind = category_of(code);
  return kind != UTF8PROC_CATEGORY_LU && kind != UTF8PROC_CATEGORY_LT && kind != UTF8PROC_CATEGORY_LO &&
         kind != UTF8PROC_CATEGORY_ND && !is_in(U"¿¡《", code);
}

bool opens_item_in_brackets(std::string_view text) {
  if (text.size() > max_bracket_bytes) {
    text.remove_prefix(text::character_start(text, text.size() - max_bracket_bytes));
  }
  while (!text.empty() && blanks.has(text.back())) text.remove_suffix(1);
  if (text.ends_with("\x01 or")) text.remove_suffix(3);  // ({{IPA|a}} or {{IPA|b}})
  while (!text.empty() && blanks.has(text.back())) text.remove_suffix(1);
  char32_t code = take_last(text);
  if (!is_in(U"(（,;、，；", code)) return false;
  for (int closed = 0; code != 0 && code != '\n'; code = take_last(text)) {
    if (is_in(U")）", code)) ++closed;
    if (is_in(U"(（", code) && closed-- == 0) return true;
  }
  return false;
}

std::string Omissions::mark(const std::string& cause) {
  size_t number = 0;
  if (const auto found = numbers_.find(cause); found != numbers_.end()) {
    number = found->second;
  } else if (causes_.size() < max_causes_in_a_page &&
             std::ranges::none_of(cause, [](char byte) { return byte != ' ' && blanks.has(byte); })) {
    number = numbers_[cause] = causes_.size();
    causes_.push_back(cause);
  }
  const auto digit = [&](unsigned shift) { return static_cast<char>(first_digit + (number >> shift) % 16); };
  return {omission, digit(8), digit(4), digit(0)};
}

const std::string& Omissions::cause(std::string_view text) const {
  size_t number = 0;
  for (const unsigned char digit : text.substr(1, omission_bytes - 1)) number = number * 16 + digit % 16;
  return causes_[number < causes_.size() ? number : 0];
}

void Omissions::drop_sentences(std::string& line) {
  if (line.find(omission) == npos) return;
  // The splitter sees a name in place of each mark.
  std::string worded = line;
  for (size_t at = line.find(omission); at != npos; at = line.find(omission, at + 1)) {
    worded.replace(at, omission_bytes, "Xxxx");
  }
  std::string kept;
  size_t end = 0;
  for (const std::string_view found : sentences::split(worded)) {
    const auto start = static_cast<size_t>(found.data() - worded.data());
    const std::string_view space = std::string_view(line).substr(end, start - end);
    std::string_view sentence = std::string_view(line).substr(start, found.size());
    end = start + found.size();
    // A capital shows that the sentence starts only after the marks. Scripts without capitals show nothing.
    const std::string_view words = sentence.substr(blanks.skip(sentence));
    if (!continues_sentence(words) && category_of(text::first_code_point(words)) != UTF8PROC_CATEGORY_LO)
      sentence = words;
    if (const size_t at = sentence.find(omission); at != npos) {
      if (has_letter_or_digit(sentence)) ++dropped_[cause(sentence.substr(at))];
    } else if (!sentence.empty()) {
      kept.append(kept.empty() ? "" : space).append(sentence);
    }
  }
  line = std::move(kept);
}

}  // namespace m3d::wikitext
