// Patterns in tokenizer.json are written for Oniguruma. PCRE2 reads most of that syntax the same way;
// the rest is translated or refused.
#include "text/matcher.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <m3d/support/text/utf8.hpp>
#include <sstream>
#include <utility>

namespace m3d::tokenizer {
namespace {

constexpr std::size_t max_pattern_bytes = 16384;

std::string describe(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

/// The construct at the start of `rest` if the two engines read it differently, else nothing.
std::string_view foreign_construct(std::string_view rest, bool in_class) {
  const auto starts = [&](std::initializer_list<std::string_view> options) {
    for (const std::string_view option : options) {
      if (rest.starts_with(option)) return option;
    }
    return std::string_view();
  };
  if (rest[0] == '\\') {
    const bool plain = rest.size() < 2 || isalnum(static_cast<unsigned char>(rest[1])) == 0;
    const bool shared = plain || std::string_view("sSdDpPrntfAz").find(rest[1]) != std::string_view::npos;
    return shared || rest.starts_with("\\x{") ? "" : rest.substr(0, 2);
  }
  if (in_class) return starts({"[^", "[:", "[]", "[-", "&&"});
  if (rest.starts_with("(?") && starts({"(?:", "(?i:", "(?=", "(?!", "(?>", "(?<=", "(?<!"}).empty())
    return rest.substr(0, 3);
  return starts({"^", "}+", "}?", "{,", "(*", "[]", "[^]"});
}

/// Characters of one general category that Hugging Face knows and PCRE2 10.40 does not.
struct NewCharacters {
  char32_t first;
  char32_t last;
  std::string_view category;
};
#include "text/new_characters.inc"

/// Takes \p{name}, or \P{name} if `negated`.
std::string translate_property(std::string_view name, bool negated, bool in_class) {
  constexpr std::array<std::string_view, 9> scripts{"Han",   "Hiragana", "Katakana", "Hangul", "Latin",
                                                    "Greek", "Cyrillic", "Arabic",   "Thai"};
  // Without "sc:", PCRE2 adds the characters that a script shares with others.
  const std::string property = concat("{", std::ranges::count(scripts, name) > 0 ? "sc:" : "", name, "}");
  std::ostringstream more;
  for (const NewCharacters& run : new_characters) {
    if (name.empty() || !run.category.starts_with(name)) continue;
    more << std::hex << "\\x{" << uint32_t{run.first} << "}-\\x{" << uint32_t{run.last} << "}";
  }
  if (more.view().empty() || (negated && in_class)) return concat(negated ? "\\P" : "\\p", property);
  const std::string members = concat(more.view(), "\\p", property);
  return in_class ? members : concat(negated ? "[^" : "[", members, "]");
}

std::string translate(std::string_view expression, const std::string& place) {
  std::string result;
  int depth = 0;  // Of character classes. One inside another adds its members to it.
  while (!expression.empty()) {
    const std::string_view foreign = foreign_construct(expression, depth > 0);
    if (!foreign.empty()) throw bad_input(place, " uses ", in_quotes(foreign), ", which is not supported");
    std::size_t length = expression[0] == '\\' ? 2 : 1;
    if (expression.starts_with("\\p{") || expression.starts_with("\\P{") || expression.starts_with("\\x{")) {
      length = std::min(expression.find('}'), expression.size() - 1) + 1;
    }
    const std::string_view item = expression.substr(0, length);
    expression.remove_prefix(item.size());
    if (item == "[" && ++depth > 1) continue;
    if (item == "]" && depth > 0 && --depth > 0) {
      if (expression.starts_with('-')) result += '\\';
    } else if (item == "\\d" || item == "\\D") {
      result += translate_property("Nd", item[1] == 'D', depth > 0);
    } else if ((item.starts_with("\\p{") || item.starts_with("\\P{")) && item.ends_with('}')) {
      result += translate_property(item.substr(3, item.size() - 4), item[1] == 'P', depth > 0);
    } else if (item == "$" && depth == 0) {
      result += "(?=\\n|\\z)";
    } else {
      // PCRE2's own \s takes in U+180E.
      result += item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item;
    }
  }
  return result;
}

/// True if the pattern is made of spaces, "▁", anchors and counts alone.
bool matches_only_spaces(std::string_view pattern) {
  constexpr std::array<std::string_view, 12> items{
      " ", metaspace_symbol, "\\s", "\\n", "\\r", "\\t", "\\A", "\\z", "+", "|", "{2,}", "[\\n\\r\\t]"};
  while (!pattern.empty()) {
    const auto* item = std::ranges::find_if(items, [&](auto each) { return pattern.starts_with(each); });
    if (item == items.end()) return false;
    pattern.remove_prefix(item->size());
  }
  return true;
}

class RegexMatcher final : public Matcher {
 public:
  RegexMatcher(const std::string& expression, const std::string& source)
      : place_(concat(source, ": the pattern ", in_quotes(expression))),
        only_spaces_(matches_only_spaces(expression)) {
    if (expression.size() > max_pattern_bytes) {
      throw bad_input(place_, " passes the limit of ", max_pattern_bytes, " bytes");
    }
    const std::string pattern = translate(expression, place_);
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                              PCRE2_UTF | PCRE2_UCP, &error, &offset, nullptr));
    if (!code_) throw bad_input(place_, " is not valid: ", describe(error));
    uint32_t matches_empty = 0;
    pcre2_pattern_info(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
    if (matches_empty != 0) throw bad_input(place_, " can match empty text, which is not supported");
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // Where this fails, the interpreter runs.
  }

  Range find(std::string_view text, std::size_t from) const override {
    const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(
        pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    const auto match = [&](uint32_t options) {
      return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                         PCRE2_NO_UTF_CHECK | options, data.get(), nullptr);
    };
    int status = match(0);
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = match(PCRE2_NO_JIT);
    if (status == PCRE2_ERROR_NOMATCH) return {text.size(), text.size()};
    if (status < 0)
      throw bad_input(place_, " fails on ", in_quotes(text.substr(from)), ": ", describe(status));
    const PCRE2_SIZE* found = pcre2_get_ovector_pointer(data.get());
    return {found[0], found[1]};
  }

  bool stops_at(std::string_view /*character*/) const override { return only_spaces_; }

 private:
  std::string place_;
  bool only_spaces_;
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code_{nullptr, pcre2_code_free};
};

class LiteralMatcher final : public Matcher {
 public:
  explicit LiteralMatcher(std::string text) : text_(std::move(text)) {}

  Range find(std::string_view text, std::size_t from) const override {
    const std::size_t begin = std::min(text.find(text_, from), text.size());
    return {begin, std::min(begin + text_.size(), text.size())};
  }

  /// A mark that follows could turn the character into one of a pattern that is not ASCII.
  bool stops_at(std::string_view character) const override {
    return text_ == metaspace_symbol ||
           (std::ranges::none_of(text_, text::is_continuation) && text_.find(character) == std::string::npos);
  }

 private:
  std::string text_;
};

}  // namespace

std::unique_ptr<Matcher> make_matcher(const Pattern& pattern, const std::string& source) {
  if (pattern.is_regex) return std::make_unique<RegexMatcher>(pattern.text, source);
  if (pattern.text.empty()) throw bad_input(source, ": an empty pattern is not supported");
  return std::make_unique<LiteralMatcher>(pattern.text);
}

void replace_all(const Matcher& matcher, std::string_view text, std::string_view content,
                 std::size_t& first_bytes, std::string& out) {
  const std::size_t old_first_bytes = std::exchange(first_bytes, 0);
  for (std::size_t done = 0; done < text.size();) {
    const Range match = matcher.find(text, done);
    if (done < old_first_bytes) first_bytes += std::min(match.begin, old_first_bytes) - done;
    out += text.substr(done, match.begin - done);
    if (match.begin == match.end) break;
    if (match.end <= old_first_bytes) first_bytes += content.size();
    out += content;
    done = match.end;
  }
}

}  // namespace m3d::tokenizer
