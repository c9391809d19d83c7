// Applies the decoders of a tokenizer.json.
#include "detokenizer.hpp"

#include <algorithm>
#include <array>
#include <m3d/support/text/utf8.hpp>

#include "text/byte_encodings.hpp"

namespace m3d::tokenizer {
namespace {

bool takes_no_space_before(std::string_view token) {
  constexpr std::array<std::string_view, 9> starts{".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
  return std::ranges::any_of(starts, [&](std::string_view start) { return token.starts_with(start); });
}

bool has_prefix(std::string_view token, std::string_view prefix) {
  return !prefix.empty() && token.size() > prefix.size() && token.starts_with(prefix);
}

std::string_view stripped(std::string_view token, const DecoderStep& how) {
  const std::string& symbol = how.pattern.text;
  for (int32_t i = 0; i < how.left && token.starts_with(symbol); ++i) token.remove_prefix(symbol.size());
  for (int32_t i = 0; i < how.right && token.ends_with(symbol); ++i) token.remove_suffix(symbol.size());
  return token;
}

}  // namespace

Detokenizer::Detokenizer(const Description& description, int32_t count) : texts_(count), continues_(count) {
  bool marks_starts = false;  // With "▁".
  bool byte_level = false;
  for (const DecoderStep& step : description.decoders) {
    const bool replaces = step.kind == DecoderStep::metaspace || step.kind == DecoderStep::suffix ||
                          step.kind == DecoderStep::replace;
    steps_.push_back({step, replaces ? make_matcher(step.pattern, description.source) : nullptr});
    marks_starts = marks_starts || step.pattern.text == metaspace_symbol;
    byte_level = byte_level || step.kind == DecoderStep::byte_level;
  }
  for (const Token& token : description.tokens) {
    texts_[token.id] = token.text;
    continues_[token.id] = description.model == Description::wordpiece
                               ? has_prefix(token.text, description.continuation)
                               : marks_starts && !token.text.starts_with(metaspace_symbol);
  }
  for (const AddedToken& token : description.added) {
    if (texts_[token.id].empty()) texts_[token.id] = byte_level ? to_byte_level(token.text) : token.text;
    if (marks_starts) continues_[token.id] = false;
  }
}

std::string Detokenizer::Step::apply(std::string token, std::size_t index, std::size_t count) const {
  const auto replaced = [&](std::string_view content) {
    std::string out;
    std::size_t first_bytes = 0;
    if (decoding.pattern.is_regex && !text::is_utf8(token)) return token;
    replace_all(*matcher, token, content, first_bytes, out);
    return out;
  };
  switch (decoding.kind) {
    case DecoderStep::byte_level:
      return from_byte_level(token).value_or(token);
    case DecoderStep::wordpiece:
      if (index > 0 && has_prefix(token, decoding.pattern.text))
        return token.substr(decoding.pattern.text.size());
      return index == 0 || (decoding.cleanup && takes_no_space_before(token)) ? token : " " + token;
    case DecoderStep::metaspace:
      return replaced(index == 0 && decoding.cleanup ? "" : " ");
    case DecoderStep::suffix:
      return replaced(index + 1 == count ? "" : " ");
    case DecoderStep::replace:
      return replaced(decoding.content);
    case DecoderStep::byte_fallback:
      return fallback_byte(token) >= 0 ? std::string(1, static_cast<char>(fallback_byte(token))) : token;
    case DecoderStep::strip:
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
    if (step.decoding.kind == DecoderStep::fuse || step.decoding.kind == DecoderStep::byte_level) fuse();
  }
  fuse();
  text += tokens[0];
}

bool Detokenizer::continues_word(int32_t id) const {
  return id >= 0 && static_cast<std::size_t>(id) < continues_.size() && continues_[id];
}

}  // namespace m3d::tokenizer
