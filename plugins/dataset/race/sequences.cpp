#include "sequences.hpp"

#include <m3d/data/samples/choices.hpp>
#include <m3d/support/text/ascii.hpp>
#include <numeric>

namespace m3d::race {
namespace {

constexpr int64_t special_tokens = 3;
/// Megatron's limit on a question with its option.
constexpr int64_t longest_question = 128;

/// With one space for each run of white space, and none at the ends.
std::string collapsed(std::string_view words) {
  std::string result;
  for (const char byte : text::trim(words)) {
    if (!text::is_space(byte)) {
      result += byte;
    } else if (result.back() != ' ') {
      result += ' ';
    }
  }
  return result;
}

/// The question with the option in each blank, or after it if it has none.
std::string filled(const std::string& question, const std::string& option) {
  if (question.find('_') == std::string::npos) return concat(question, " ", option);
  std::string result;
  for (const char byte : question) byte == '_' ? result += option : result += byte;
  return result;
}

void keep_first(Ids& ids, int64_t count) { ids.resize(std::min(std::ssize(ids), count)); }
void keep_last(Ids& ids, int64_t count) {
  ids.erase(ids.begin(), ids.end() - std::min(std::ssize(ids), count));
}

int64_t longest_option(const EncodedQuestion& question) {
  return std::ssize(*std::ranges::max_element(question.options, {}, &Ids::size));
}

}  // namespace

std::vector<m3d_field> Sequences::fields() const {
  const std::initializer_list<int64_t> shape{option_count, seq_len_};
  return {field("tokens", shape), causal_ ? field("targets", shape, -1) : field("token_types", shape),
          field("positions", shape), field("segments", shape), field("answer", {1}, -1, M3D_FIELD_FIXED)};
}

void Sequences::set_tokenizer(const Context& dataset, const Tokenizer& tokenizer) {
  if (!tokenizer) throw bad_input("this data needs a tokenizer; set tokenizer.path");
  tokenizer_ = tokenizer;
  vocabulary_ = tokenizer.vocabulary();
  if (causal_) start_ = corpus::start_tokens(dataset, tokenizer);
  if (std::ssize(start_) >= seq_len_) throw dataset["seq_len"].error("leaves no room after the start tokens");
  if (!causal_ && std::min(vocabulary_.classification, vocabulary_.separator) < 0) {
    throw bad_input(
        "BERT's questions need a tokenizer with [CLS] and [SEP] tokens; set tokenizer.path to one");
  }
}

Ids Sequences::ids_of(std::string_view text, corpus::Coverage& coverage) const {
  Ids ids;
  coverage.encode(tokenizer_, text, ids);
  return ids;
}

EncodedPassage Sequences::encode(const Passage& passage) const {
  EncodedPassage result;
  if (causal_) {
    keep_last(result.article = ids_of(concat("Article: ", text::trim(passage.article)), result.coverage),
              seq_len_);
  } else {
    keep_first(result.article = ids_of(collapsed(passage.article), result.coverage), seq_len_);
  }
  result.article.shrink_to_fit();
  for (const Question& question : passage.questions)
    result.questions.push_back(causal_ ? encode_continued(question, result.coverage)
                                       : encode_filled(question, result.coverage));
  return result;
}

EncodedQuestion Sequences::encode_filled(const Question& question, corpus::Coverage& coverage) const {
  EncodedQuestion result{.answer = question.answer};
  for (int i = 0; i < option_count; ++i) {
    keep_first(
        result.options.at(i) = ids_of(collapsed(filled(question.text, question.options.at(i))), coverage),
        std::min(longest_question, seq_len_ - special_tokens));
  }
  return result;
}

EncodedQuestion Sequences::encode_continued(const Question& question, corpus::Coverage& coverage) const {
  EncodedQuestion result{.answer = question.answer};
  const std::string prompt = concat("\n\nQuestion: ", collapsed(question.text), "\nAnswer:");
  const Ids prompt_ids = ids_of(prompt, coverage);
  const int64_t room = seq_len_ - std::ssize(start_);
  for (int i = 0; i < option_count; ++i) {
    // The option is encoded after its prompt, since some tokenizers add a space to the start of any text.
    Ids& ids = result.options.at(i) =
        ids_of(concat(prompt, " ", collapsed(question.options.at(i))), coverage);
    const int64_t shared = std::ranges::mismatch(ids, prompt_ids).in1 - ids.begin();
    // Without a target, an option would be certain. Without a token before it, it cannot be predicted.
    const int64_t start = std::max<int64_t>(std::min(shared, std::ssize(ids) - 1), 1);
    if (std::ssize(ids) <= start) throw bad_input("the tokenizer has no tokens for a question");
    keep_first(ids, start + std::min(choices::most_targets, room));
    result.targets.at(i) = static_cast<int32_t>(std::ssize(ids) - start);
  }
  // The last token is only a target. All options lose the same start, so that they have the same context.
  const int64_t excess = std::max<int64_t>(longest_option(result) - 1 - room, 0);
  for (int i = 0; i < option_count; ++i) {
    Ids& ids = result.options.at(i);
    keep_last(ids, std::max<int64_t>(std::ssize(ids) - excess, result.targets.at(i) + 1));
  }
  return result;
}

int64_t Sequences::length(const Ids& article, const EncodedQuestion& question) const {
  return std::min(
      std::ssize(article) + longest_option(question) + (causal_ ? std::ssize(start_) - 1 : special_tokens),
      seq_len_);
}

int64_t Sequences::write_pair(const Ids& article, const Ids& option, int32_t* tokens, int32_t* types) const {
  int32_t* next = tokens;
  *next++ = vocabulary_.classification;
  next = std::ranges::copy(option, next).out;
  *next++ = vocabulary_.separator;
  const int64_t second = next - tokens;
  next = std::copy_n(article.begin(), std::min(std::ssize(article), seq_len_ - second - 1), next);
  *next++ = vocabulary_.separator;
  std::fill_n(types, seq_len_, 0);
  std::fill(types + second, types + (next - tokens), 1);
  return next - tokens;
}

int64_t Sequences::write_continued(std::span<const int32_t> article, const Ids& option, int32_t count,
                                   int32_t* tokens, int32_t* targets) const {
  int32_t* const after_article = std::ranges::copy(article, std::ranges::copy(start_, tokens).out).out;
  const int64_t length = std::copy(option.begin(), option.end() - 1, after_article) - tokens;
  std::fill_n(targets, seq_len_, -1);
  std::copy(option.end() - count, option.end(), targets + length - count);
  return length;
}

void Sequences::write(const Ids& article, const EncodedQuestion& question, void* const* fields) const {
  for (int i = 0; i < option_count; ++i) {
    const auto row = [&](int number) { return static_cast<int32_t*>(fields[number]) + i * seq_len_; };
    const Ids& option = question.options.at(i);
    int64_t used = 0;
    if (causal_) {
      const int64_t context = length(article, question) + 1 - longest_option(question) - std::ssize(start_);
      used =
          write_continued(std::span(article).last(context), option, question.targets.at(i), row(0), row(1));
    } else {
      used = write_pair(article, option, row(0), row(1));
    }
    std::fill(row(0) + used, row(0) + seq_len_, std::max(vocabulary_.padding, 0));
    std::iota(row(2), row(2) + seq_len_, 0);
    std::fill(std::fill_n(row(3), used, 0), row(3) + seq_len_, 1);
  }
  *static_cast<int32_t*>(fields[4]) = question.answer;
}

}  // namespace m3d::race
