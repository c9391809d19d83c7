// Unicode's normal forms through utf8proc, and the other per-character normalizers.
#include "normalizers/character_normalizer.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <m3d/support/text/utf8.hpp>

namespace m3d::tokenizer {
namespace {

using Codes = std::vector<char32_t>;

// utf8proc is only asked about unstable characters. Unicode never changes how those behave, and all
// newer characters stay as they are, so the version of utf8proc does not matter.
int combining_class(char32_t code) {
  if (!characters().has(code, property::unstable)) return 0;
  return utf8proc_get_property(static_cast<utf8proc_int32_t>(code))->combining_class;
}

/// Sorts each run of marks. utf8proc's own sort takes quadratic time.
void reorder_marks(Codes& codes) {
  const auto is_mark = [](char32_t code) { return combining_class(code) != 0; };
  for (auto first = codes.begin(); (first = std::find_if(first, codes.end(), is_mark)) != codes.end();) {
    const auto last = std::find_if_not(first, codes.end(), is_mark);
    if (last - first > 1) {
      std::stable_sort(first, last,
                       [](char32_t a, char32_t b) { return combining_class(a) < combining_class(b); });
    }
    first = last;
  }
}

void decompose(const Codes& in, bool compatible, Codes& out) {
  const Characters& table = characters();
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0));
  std::array<utf8proc_int32_t, 32> parts{};  // Unicode promises at most 18.
  bool any = false;
  for (const char32_t code : in) {
    if (!table.has(code, property::unstable)) {
      out.push_back(code);
      continue;
    }
    any = true;
    const utf8proc_ssize_t count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(),
                                                           parts.size(), options, nullptr);
    out.insert(out.end(), parts.begin(), parts.begin() + count);
  }
  if (any) reorder_marks(out);
}

/// Composes, in place, each character with the unstable ones that follow it.
void compose(Codes& codes) {
  const Characters& table = characters();
  constexpr auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  std::size_t kept = 0;
  for (std::size_t next = 0; next < codes.size();) {
    const std::size_t first = kept;
    do {
      codes[kept++] = codes[next++];
    } while (next < codes.size() && table.has(codes[next], property::unstable));
    if (kept - first == 1) continue;
    kept = first + utf8proc_normalize_utf32(reinterpret_cast<utf8proc_int32_t*>(&codes[first]),
                                            static_cast<utf8proc_ssize_t>(kept - first), options);
  }
  codes.resize(kept);
}

/// The steps that look at one character at a time.
void rewrite_character(NormalizerStep::Kind step, char32_t code, Properties is, Codes& out) {
  if (step == NormalizerStep::clean && (is & (property::control | property::space)) != 0) {
    if ((is & property::control) == 0) out.push_back(' ');
  } else if (step == NormalizerStep::pad_ideographs && (is & property::ideograph) != 0) {
    out.push_back(' ');
    out.push_back(code);
    out.push_back(' ');
  } else if (step == NormalizerStep::lowercase && (is & property::uppercase) != 0) {
    out.push_back(to_lowercase(code));
    if (code == U'İ') out.push_back(0x0307);
  } else if (!(step == NormalizerStep::strip_accents && (is & property::accent) != 0) &&
             !(step == NormalizerStep::strip_marks && (is & property::mark) != 0)) {
    out.push_back(code);
  }
}

}  // namespace

CharacterNormalizer::CharacterNormalizer(std::vector<NormalizerStep::Kind> steps) : steps_(std::move(steps)) {
  Buffers buffers;
  for (char32_t code = 1; code < 0x80; ++code) {
    buffers.codes = {code};
    rewrite(buffers);
    if (buffers.codes.size() == 1) ascii_[code] = static_cast<char>(buffers.codes[0]);
  }
}

bool CharacterNormalizer::is_isolated(char32_t code) {
  constexpr Properties dropped = property::control | property::accent | property::mark;
  Codes parts;
  decompose({code}, true, parts);
  return !characters().has(code, dropped) && !characters().has(parts.front(), dropped | property::unstable);
}

void CharacterNormalizer::rewrite(Buffers& buffers) const {
  const Characters& table = characters();
  for (const NormalizerStep::Kind step : steps_) {
    buffers.spare.clear();
    if (step >= NormalizerStep::nfc) {
      decompose(buffers.codes, step == NormalizerStep::nfkc || step == NormalizerStep::nfkd, buffers.spare);
      if (step == NormalizerStep::nfc || step == NormalizerStep::nfkc) compose(buffers.spare);
    } else {
      for (const char32_t code : buffers.codes) rewrite_character(step, code, table[code], buffers.spare);
    }
    buffers.codes.swap(buffers.spare);
  }
}

void CharacterNormalizer::apply(std::string_view text, Buffers& buffers, std::string& out) const {
  const auto quick = [&](char byte) { return ascii_[static_cast<unsigned char>(byte)]; };
  for (std::size_t at = 0; at < text.size();) {
    std::size_t end = at;
    while (end < text.size() && quick(text[end]) != 0) ++end;
    if (end > at && end < text.size()) --end;  // An accent may follow, and join it.
    const std::size_t written = out.size();
    out.resize(written + end - at);
    std::transform(text.data() + at, text.data() + end, out.data() + written, quick);

    buffers.codes.clear();
    for (at = end; at < text.size() && (at == end || quick(text[at]) == 0);) {
      buffers.codes.push_back(text::next_code_point(text, at));
    }
    rewrite(buffers);
    for (const char32_t code : buffers.codes) text::append_utf8(out, code);
  }
}

}  // namespace m3d::tokenizer
