#include "common/tokenizer/detokenizer.hpp"

#include <algorithm>
#include <array>
#include <m3d/support/text/utf8.hpp>

#include "common/tokenizer/spelling.hpp"

namespace m3d::tokenizer {
namespace {

bool takes_no_space_before(std::string_view token) {
  constexpr std::array<std::string_view, 9> starts{".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
  return std::ranges::any_of(starts, [&](std::string_view start) { return token.starts_with(start); });
}

bool has_prefix(std::string_view token, std::string_view prefix) {
  return !prefix.empty() && token.size() > prefix.size() && token.starts_with(prefix);
}

std::string_view stripped(std::string_view token, const Decoding& how) {
  const std::string& sign = how.pattern.text;
  for (int32_t i = 0; i < how.left && token.starts_with(sign); ++i) token.remove_prefix(sign.size());
  for (int32_t i = 0; i < how.right && token.ends_with(sign); ++i) token.remove_suffix(sign.size());
  return token;
}

}  // namespace

Detokenizer::Detokenizer(const Description& description, int32_t count) : texts_(count), continues_(count) {
  bool marks_starts = false;  // With SentencePiece's sign.
  bool byte_level = false;
  for (const Decoding& step : description.decodings) {
    const bool replaces =
        step.kind == Decoding::metaspace || step.kind == Decoding::suffix || step.kind == Decoding::replace;
    steps_.push_back({step, replaces ? make_finder(step.pattern, description.source) : nullptr});
    marks_starts = marks_starts || step.pattern.text == space_sign;
    byte_level = byte_level || step.kind == Decoding::byte_level;
  }
  for (const Token& token : description.tokens) {
    texts_[token.id] = token.text;
    continues_[token.id] = description.model == Description::wordpiece
                               ? has_prefix(token.text, description.continuation)
                               : marks_starts && !token.text.starts_with(space_sign);
  }
  for (const AddedToken& token : description.added) {
    if (texts_[token.id].empty()) texts_[token.id] = byte_level ? spell_bytes(token.text) : token.text;
    if (marks_starts) continues_[token.id] = false;
  }
}

std::string Detokenizer::Step::apply(std::string token, std::size_t index, std::size_t count) const {
  const auto replaced = [&](std::string_view content) {
    std::string out;
    std::size_t origin = 0;
    if (decoding.pattern.is_regex && !text::is_utf8(token)) return token;
    replace_all(*finder, token, content, origin, out);
    return out;
  };
  switch (decoding.kind) {
    case Decoding::byte_level:
      return spelled_bytes(token).value_or(token);
    case Decoding::wordpiece:
      if (index > 0 && has_prefix(token, decoding.pattern.text))
        return token.substr(decoding.pattern.text.size());
      return index == 0 || (decoding.tidy && takes_no_space_before(token)) ? token : " " + token;
    case Decoding::metaspace:
      return replaced(index == 0 && decoding.tidy ? "" : " ");
    case Decoding::suffix:
      return replaced(index + 1 == count ? "" : " ");
    case Decoding::replace:
      return replaced(decoding.content);
    case Decoding::byte_fallback:
      return fallback_byte(token) >= 0 ? std::string(1, static_cast<char>(fallback_byte(token))) : token;
    case Decoding::strip:
      return std::string(stripped(token, decoding));
    default:
      return token;
  }
}

void Detokenizer::decode(std::span<const int32_t> ids, std::string& text) const {
  std::vector<std::string> tokens;
  for (const int32_t id : ids) {
    require_id(id, texts_.size());
    tokens.push_back(texts_[id]);
  }
  const auto fuse = [&] {
    for (std::size_t i = 1; i < tokens.size(); ++i) tokens[0] += tokens[i];
    tokens.resize(1);
  };
  for (const Step& step : steps_) {
    for (std::size_t i = 0; i < tokens.size(); ++i)
      tokens[i] = step.apply(std::move(tokens[i]), i, tokens.size());
    if (step.decoding.kind == Decoding::fuse || step.decoding.kind == Decoding::byte_level) fuse();
  }
  fuse();
  text += tokens[0];
}

bool Detokenizer::continues_word(int32_t id) const {
  return id >= 0 && static_cast<std::size_t>(id) < continues_.size() && continues_[id];
}

}  // namespace m3d::tokenizer
