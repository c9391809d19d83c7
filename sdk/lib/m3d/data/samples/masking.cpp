#include <m3d/data/samples/masking.hpp>
#include <utility>

namespace m3d::samples {

Masker::Masker(const Tokenizer& tokenizer, const MaskingOptions& options)
    : options_(options), vocabulary_(tokenizer.vocabulary()), continues_word_(vocabulary_.count) {
  for (int32_t id = 0; id < vocabulary_.count; ++id) continues_word_[id] = tokenizer.continues_word(id);
  for (int64_t words = 1; words <= options.longest_span; ++words)
    span_odds_ += 1 / static_cast<double>(words);
}

int64_t Masker::draw_span(RandomGenerator& random) const {
  double odds = random.uniform() * span_odds_;
  int64_t words = 1;
  for (; words < options_.longest_span; ++words) {
    odds -= 1 / static_cast<double>(words);
    if (odds < 0) break;
  }
  return words;
}

int64_t Masker::span_end(std::span<const int32_t> tokens, int64_t begin, int64_t words, int64_t room) const {
  int64_t end = begin;
  for (; words > 0 && is_text(tokens[end]); --words) {
    int64_t word_end = end + 1;
    while (is_text(tokens[word_end]) && continues_word(tokens[word_end])) ++word_end;
    if (word_end - begin > room) break;
    end = word_end;
  }
  return end;
}

void Masker::mask(std::span<int32_t> tokens, int32_t* targets, int32_t* scratch,
                  RandomGenerator& random) const {
  int32_t* word_starts = scratch;
  int64_t words = 0;
  int64_t text_tokens = 0;
  for (std::size_t i = 1; i < tokens.size(); ++i) {
    if (!is_text(tokens[i])) continue;
    ++text_tokens;
    if (!is_text(tokens[i - 1]) || !continues_word(tokens[i])) word_starts[words++] = static_cast<int32_t>(i);
  }

  int64_t room = std::max<int64_t>(1, std::llround(options_.probability * static_cast<double>(text_tokens)));
  while (room > 0 && words > 0) {  // Each word is tried once, in random order, as the start of a span.
    const int64_t begin = std::exchange(word_starts[random.below(words)], word_starts[words - 1]);
    --words;
    const int64_t end = span_end(tokens, begin, draw_span(random), room);
    if (std::any_of(targets + begin, targets + end, [](int32_t target) { return target >= 0; })) continue;
    std::copy(&tokens[begin], &tokens[end], targets + begin);
    room -= end - begin;
  }

  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (targets[i] < 0) continue;
    const double choice = random.uniform();
    if (choice < 0.8) {
      tokens[i] = vocabulary_.mask;
    } else if (choice < 0.9) {
      tokens[i] = static_cast<int32_t>(random.below(vocabulary_.count));
    }
  }
}

}  // namespace m3d::samples
