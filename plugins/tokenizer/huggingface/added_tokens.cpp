// Matches added tokens with a trie, as Hugging Face `tokenizers` does.
#include "added_tokens.hpp"

#include "text/characters.hpp"

namespace m3d::tokenizer {
namespace {

std::size_t pair_index(char first, char second) {
  return static_cast<unsigned char>(first) * 256U + static_cast<unsigned char>(second);
}

bool is_space_at(std::string_view text, std::size_t position) {
  return characters().has(character_at(text, position), property::space);
}

bool is_word_at(std::string_view text, std::size_t position) {
  return position < text.size() && characters().has(character_at(text, position), property::word);
}

}  // namespace

void AddedTokens::add(std::string_view text, const AddedToken& token) {
  if (text.empty()) return;
  trie_.add(text, static_cast<int32_t>(tokens_.size()));
  tokens_.push_back(token);

  for (const char byte : {text.front(), text.back()}) ends_[static_cast<unsigned char>(byte)] = true;
  strips_ = strips_ || token.strip_left || token.strip_right;
  for (std::size_t i = 1; i < text.size(); ++i) bridges_[pair_index(text[i - 1], text[i])] = true;
  for (int value = 0; value < 256; ++value) {
    const auto any = static_cast<char>(value);
    if (text.size() == 1 || text[1] == any) openings_[pair_index(text[0], any)] = true;
    if (token.single_word) bridges_[pair_index(any, text.front())] = true;
    if (token.single_word || token.strip_right) bridges_[pair_index(text.back(), any)] = true;
  }
}

const AddedToken* AddedTokens::longest_at(std::string_view text, std::size_t begin, std::size_t& end) const {
  const AddedToken* longest = nullptr;
  trie_.for_each_prefix(text.substr(begin), [&](std::size_t length, int32_t position) {
    longest = &tokens_[position];
    end = begin + length;
  });
  return longest;
}

bool AddedTokens::find(std::string_view text, std::size_t done, Match& match) const {
  if (tokens_.empty()) return false;
  for (std::size_t begin = match.resume; begin < text.size(); ++begin) {
    if (!openings_[pair_index(text[begin], begin + 1 < text.size() ? text[begin + 1] : '\0')]) continue;
    std::size_t end = 0;
    const AddedToken* token = longest_at(text, begin, end);
    if (token == nullptr) continue;
    if ((skip_special_ && token->special) ||
        (token->single_word && ((begin > 0 && is_word_at(text, begin - 1)) || is_word_at(text, end)))) {
      begin = end - 1;
      continue;
    }
    match = {begin, end, end, token->id};
    while (token->strip_left && match.begin > done && is_space_at(text, match.begin - 1)) --match.begin;
    if (token->strip_right) {
      match.end = std::max(end, done);  // All between the two is space that was already passed.
      while (match.end < text.size() && is_space_at(text, match.end)) ++match.end;
    }
    return true;
  }
  return false;
}

bool AddedTokens::may_bridge(std::string_view before, std::string_view after) const {
  return bridges_[pair_index(before.back(), after.front())] ||
         (strips_ && is_space_at(before, before.size() - 1));
}

bool AddedTokens::may_touch(std::string_view text) const {
  bool bridged = true;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (ends_[static_cast<unsigned char>(text[at])]) return true;
    bridged = bridged && (at == 0 || bridges_[pair_index(text[at - 1], text[at])]);
  }
  return bridged;
}

}  // namespace m3d::tokenizer
