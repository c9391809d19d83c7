// Runs a tokenizer's normalizers in order.
#include "normalizers/normalizer.hpp"

#include <m3d/support/text/utf8.hpp>

namespace m3d::tokenizer {

Normalizer::Normalizer(const Description& description) {
  const std::vector<NormalizerStep>& steps = description.normalizers;
  for (auto step = steps.begin(); step != steps.end();) {
    Stage& stage = stages_.emplace_back(Stage{step->kind});
    std::vector<NormalizerStep::Kind> kinds;
    for (; step != steps.end() && step->kind < NormalizerStep::precompiled; ++step)
      kinds.push_back(step->kind);
    if (!kinds.empty()) {
      stage.characters.emplace(std::move(kinds));
      continue;
    }
    if (step->kind == NormalizerStep::precompiled) {
      stage.charsmap.emplace(step->content, description.source);
    } else {
      stage.content = step->content;
    }
    if (step->kind == NormalizerStep::replace)
      stage.matcher = make_matcher(step->pattern, description.source);
    ++step;
  }
}

void Normalizer::Stage::apply(std::string_view text, std::size_t& first_bytes,
                              CharacterNormalizer::Buffers& buffers, std::string& out) const {
  out.clear();
  if (matcher) return replace_all(*matcher, text, content, first_bytes, out);
  if (kind == NormalizerStep::prepend) {
    if (!text.empty()) out.append(content).append(text);
    if (first_bytes > 0) first_bytes += content.size();
  } else if (characters || charsmap) {
    const auto rewrite = [&](std::string_view part) {
      if (characters) characters->apply(part, buffers, out);
      if (charsmap) charsmap->apply(part, out);
    };
    if (first_bytes > 0) {
      rewrite(text.substr(0, text::character_start(text, first_bytes)));
      // Where the map drops the first character, Hugging Face takes the next for it.
      first_bytes = std::max<std::size_t>(out.size(), charsmap ? 1 : 0);
      out.clear();
    }
    rewrite(text);
  } else {
    out = kind == NormalizerStep::strip_left ? trim_start(text) : trim_end(text);
    if (kind == NormalizerStep::strip_left) first_bytes -= std::min(first_bytes, text.size() - out.size());
  }
}

std::string_view Normalizer::apply(std::string_view text, std::size_t& first_bytes, Buffers& buffers) const {
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    stages_[i].apply(text, first_bytes, buffers.characters, buffers.texts[i % 2]);
    text = buffers.texts[i % 2];
  }
  return text;
}

std::string Normalizer::apply(std::string_view text) const {
  Buffers buffers;
  std::size_t first_bytes = 0;
  return std::string(apply(text, first_bytes, buffers));
}

bool Normalizer::is_anchor(std::string character) const {
  const auto is_visible = [&] {
    return is_one_character(character) && character != metaspace_symbol && !trim_start(character).empty();
  };
  CharacterNormalizer::Buffers buffers;
  std::string rewritten;
  for (const Stage& stage : stages_) {
    if (!is_visible()) return false;
    const char32_t code = character_at(character, 0);
    if ((stage.matcher && !stage.matcher->stops_at(character)) ||
        (stage.charsmap && !Charsmap::stands_alone(code)) ||
        (stage.characters && !CharacterNormalizer::is_isolated(code))) {
      return false;
    }
    if (stage.kind == NormalizerStep::prepend) continue;
    std::size_t first_bytes = 0;
    stage.apply(character, first_bytes, buffers, rewritten);
    character = rewritten;
  }
  return is_visible();
}

}  // namespace m3d::tokenizer
