#include "common/tokenizer/normalizer.hpp"

#include <m3d/support/text/utf8.hpp>

namespace m3d::tokenizer {

Normalizer::Normalizer(const Description& description) {
  const std::vector<Rewrite>& steps = description.rewrites;
  for (auto step = steps.begin(); step != steps.end();) {
    Stage& stage = stages_.emplace_back(Stage{step->kind});
    std::vector<Rewrite::Kind> kinds;
    for (; step != steps.end() && step->kind < Rewrite::precompiled; ++step) kinds.push_back(step->kind);
    if (!kinds.empty()) {
      stage.characters.emplace(std::move(kinds));
      continue;
    }
    if (step->kind == Rewrite::precompiled) {
      stage.charsmap.emplace(step->content, description.source);
    } else {
      stage.content = step->content;
    }
    if (step->kind == Rewrite::replace) stage.finder = make_finder(step->pattern, description.source);
    ++step;
  }
}

void Normalizer::Stage::apply(std::string_view text, std::size_t& origin,
                              CharacterNormalizer::Buffers& buffers, std::string& out) const {
  out.clear();
  if (finder) return replace_all(*finder, text, content, origin, out);
  if (kind == Rewrite::prepend) {
    if (!text.empty()) out.append(content).append(text);
    if (origin > 0) origin += content.size();
  } else if (characters || charsmap) {
    const auto rewrite = [&](std::string_view part) {
      if (characters) characters->apply(part, buffers, out);
      if (charsmap) charsmap->apply(part, out);
    };
    if (origin > 0) {
      rewrite(text.substr(0, text::character_start(text, origin)));
      // Where the map drops the first character, Hugging Face takes the next for it.
      origin = std::max<std::size_t>(out.size(), charsmap ? 1 : 0);
      out.clear();
    }
    rewrite(text);
  } else {
    out = kind == Rewrite::strip_left ? trim_start(text) : trim_end(text);
    if (kind == Rewrite::strip_left) origin -= std::min(origin, text.size() - out.size());
  }
}

std::string_view Normalizer::apply(std::string_view text, std::size_t& origin, Buffers& buffers) const {
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    stages_[i].apply(text, origin, buffers.characters, buffers.texts[i % 2]);
    text = buffers.texts[i % 2];
  }
  return text;
}

std::string Normalizer::apply(std::string_view text) const {
  Buffers buffers;
  std::size_t origin = 0;
  return std::string(apply(text, origin, buffers));
}

bool Normalizer::is_anchor(std::string character) const {
  const auto is_visible = [&] {
    return is_one_character(character) && character != space_sign && !trim_start(character).empty();
  };
  CharacterNormalizer::Buffers buffers;
  std::string rewritten;
  for (const Stage& stage : stages_) {
    if (!is_visible()) return false;
    const char32_t code = character_at(character, 0);
    if ((stage.finder && !stage.finder->stops_at(character)) ||
        (stage.charsmap && !Charsmap::stands_alone(code)) ||
        (stage.characters && !CharacterNormalizer::is_isolated(code))) {
      return false;
    }
    if (stage.kind == Rewrite::prepend) continue;
    std::size_t origin = 0;
    stage.apply(character, origin, buffers, rewritten);
    character = rewritten;
  }
  return is_visible();
}

}  // namespace m3d::tokenizer
