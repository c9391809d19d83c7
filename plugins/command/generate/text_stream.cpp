// Incremental detokenization.
#include "text_stream.hpp"

#include <algorithm>
#include <m3d/support/text/utf8.hpp>
#include <utility>

namespace m3d::generate {
namespace {

constexpr std::size_t context_tokens = 16;
constexpr std::string_view replacement = "\xEF\xBF\xBD";
/// The most bytes of a character that is incomplete.
constexpr std::size_t longest_start = 3;

/// How many of the last bytes may be the start of a character.
std::size_t unfinished(std::string_view text) {
  // SentencePiece has replaced such bytes already.
  std::size_t replaced = 0;
  while (replaced < longest_start * replacement.size() &&
         text.substr(0, text.size() - replaced).ends_with(replacement))
    replaced += replacement.size();
  if (replaced > 0 || text.empty()) return replaced;
  const std::string_view last = text.substr(text::character_start(text, text.size() - 1));
  return last.size() <= longest_start && static_cast<unsigned char>(last[0]) >= 0xC2 &&
                 text::valid_utf8_prefix(last) == 0
             ? last.size()
             : 0;
}

std::string repaired(std::string_view bytes) {
  std::string text;
  while (true) {
    const std::size_t valid = text::valid_utf8_prefix(bytes);
    text += bytes.substr(0, valid);
    if (valid == bytes.size()) return text;
    text += replacement;
    bytes.remove_prefix(valid + 1);
  }
}

}  // namespace

TextStream::TextStream(Tokenizer tokenizer, std::span<const int32_t> before) : tokenizer_(tokenizer) {
  keep_context(before);
}

std::string TextStream::push(int32_t id) {
  ids_.push_back(id);
  const std::string all = decoded();
  const std::string_view fresh = std::string_view(all).substr(std::min(given_, all.size()));
  const std::size_t held = unfinished(fresh);
  given_ = all.size() - held;
  if (held == 0 && ids_.size() > 2 * context_tokens) keep_context(ids_);
  return repaired(fresh.substr(0, fresh.size() - held));
}

std::string TextStream::finish() {
  const std::string all = decoded();
  return repaired(std::string_view(all).substr(std::min(std::exchange(given_, all.size()), all.size())));
}

std::string TextStream::decoded() const {
  std::string text;
  tokenizer_.decode(ids_, text);
  return text;
}

void TextStream::keep_context(std::span<const int32_t> ids) {
  const std::span<const int32_t> last = ids.last(std::min(ids.size(), context_tokens));
  ids_ = std::vector(last.begin(), last.end());
  given_ = decoded().size();
}

}  // namespace m3d::generate
