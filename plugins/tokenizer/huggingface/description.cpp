// A tokenizer's size, special ids and fingerprint.
#include "description.hpp"

#include <xxhash.h>

#include <algorithm>
#include <bit>

namespace m3d::tokenizer {
namespace {

/// Raise it when a change to the code can change any text's ids.
constexpr uint64_t algorithm_version = 1;

class Fingerprint {
 public:
  void add(std::string_view text) { value_ = XXH3_64bits_withSeed(text.data(), text.size(), value_); }
  void add(std::initializer_list<uint64_t> numbers) {
    value_ = XXH3_64bits_withSeed(numbers.begin(), numbers.size() * sizeof(uint64_t), value_);
  }
  uint64_t value() const { return value_; }

 private:
  uint64_t value_ = algorithm_version;
};

// Checkpoints store fingerprints. So a feature adds to the hash only where a tokenizer uses it.

void add_steps(const Description& from, std::size_t splits, Fingerprint& hash) {
  for (const NormalizerStep& rewrite : from.normalizers) {
    hash.add({rewrite.kind});
    if (rewrite.kind < NormalizerStep::precompiled) continue;
    hash.add(rewrite.content);
    hash.add(rewrite.pattern.text);
    hash.add({rewrite.pattern.is_regex});
  }
  for (const Split& split : std::span(from.splits).first(splits)) {
    hash.add({split.kind});
    hash.add(split.expression);
    if (split.behavior != Split::isolated || split.prepend != Split::always) {
      hash.add({split.behavior, split.invert, split.prepend});
    }
  }
}

uint64_t fingerprint(const Description& from, const std::vector<const std::string*>& texts) {
  const bool usual_end = (from.model == Description::bpe && from.ends_with(Split::byte_level)) ||
                         (from.model == Description::wordpiece && from.ends_with(Split::bert));
  const std::size_t splits = from.splits.size() - (usual_end ? 1 : 0);
  Fingerprint hash;
  hash.add({from.model, texts.size(), from.added.size(), from.normalizers.size(), splits, from.ignore_merges,
            from.fuse_unknown, from.max_word_characters, from.unknown.has_value()});
  hash.add(from.continuation);
  hash.add(from.unknown.value_or(""));
  for (const std::string* text : texts) hash.add(text != nullptr ? std::string_view(*text) : "");
  for (const AddedToken& token : from.added) {
    hash.add({static_cast<uint64_t>(token.id), token.single_word, token.strip_left, token.strip_right,
              token.normalized});
    if (from.split_special && token.special) hash.add("ordinary text");
  }
  add_steps(from, splits, hash);
  for (const Merge& merge : from.merges) {
    hash.add(merge.left);
    hash.add(merge.right);
  }
  if (!usual_end || from.byte_fallback || !from.subword_prefix.empty() || !from.end_of_word_suffix.empty()) {
    hash.add({usual_end, from.byte_fallback, static_cast<uint64_t>(from.unknown_id)});
    hash.add(from.subword_prefix);
    hash.add(from.end_of_word_suffix);
    for (const double score : from.scores) hash.add({std::bit_cast<uint64_t>(score)});
  }
  return hash.value();
}

/// Each id's text, or null in a gap.
std::vector<const std::string*> texts_by_id(const Description& from) {
  std::vector<const std::string*> texts;
  const auto place = [&](const std::string& text, int32_t id) {
    if (text.size() > max_token_bytes) {
      throw bad_input(from.source, ": the token ", in_quotes(text), " has ", text.size(),
                      " bytes; the limit is ", max_token_bytes);
    }
    const auto index = static_cast<std::size_t>(id);
    if (index >= texts.size()) texts.resize(index + 1);
    if (texts[index] != nullptr && *texts[index] != text) {
      throw bad_input(from.source, ": ", in_quotes(*texts[index]), " and ", in_quotes(text),
                      " both have the id ", id);
    }
    texts[index] = &text;
  };
  for (const Token& token : from.tokens) place(token.text, token.id);
  for (const AddedToken& token : from.added) place(token.text, token.id);
  return texts;
}

/// The id of the token that the files name, else of the first usual one that exists, else -1.
int32_t id_of_role(const Description& from, const std::string& key,
                   std::initializer_list<std::string_view> usual) {
  int32_t id = -1;
  if (const auto named = from.named.find(key); named != from.named.end()) {
    if (named->second.empty()) return -1;
    id = from.id_of(named->second);
  }
  for (const std::string_view text : usual) id = id >= 0 ? id : from.id_of(text);
  return id;
}

}  // namespace

int32_t Description::id_of(std::string_view text) const {
  const auto extra = std::ranges::find(added, text, &AddedToken::text);
  if (extra != added.end()) return extra->id;
  const auto token = std::ranges::find(tokens.rbegin(), tokens.rend(), text, &Token::text);
  return token != tokens.rend() ? token->id : -1;
}

Vocabulary summarize(const Description& description) {
  if (description.tokens.empty()) throw bad_input(description.source, ": the vocabulary is empty");
  const std::vector<const std::string*> texts = texts_by_id(description);
  Vocabulary result;
  result.count = static_cast<int32_t>(texts.size());
  result.fingerprint = fingerprint(description, texts);
  result.end_of_document =
      id_of_role(description, "eos_token", {"<|endoftext|>", "<|end_of_text|>", "</s>", "[SEP]"});
  if (const auto end = description.named.find("eos_token");
      end != description.named.end() && end->second.empty()) {
    result.end_of_document = id_of_role(description, "sep_token", {});
  }
  result.padding = description.guess_padding
                       ? id_of_role(description, "pad_token", {"[PAD]", "<pad>", "<|padding|>"})
                       : id_of_role(description, "pad_token", {});
  result.classification = id_of_role(description, "cls_token", {"[CLS]", "<s>", "<cls>"});
  result.separator = id_of_role(description, "sep_token", {"[SEP]", "</s>", "<sep>"});
  result.mask = id_of_role(description, "mask_token", {"[MASK]", "<mask>"});
  if (description.start.size() > std::size(result.start)) {
    throw bad_input(description.source, ": the post_processor puts ", description.start.size(),
                    " tokens before a text; the limit is ", std::size(result.start));
  }
  for (const int32_t id : description.start) {
    if (id >= result.count) {
      throw bad_input(description.source, ": the start token ", id, " is not among the ", result.count,
                      " ids");
    }
    result.start[result.start_count++] = id;
  }
  return result;
}

void require_id(int32_t id, std::size_t count) {
  if (id < 0 || static_cast<std::size_t>(id) >= count) {
    throw bad_input("the id ", id, " is not among the tokenizer's ", count, " ids");
  }
}

}  // namespace m3d::tokenizer
