// From a passage to the token sequences of its questions' options.
#pragma once

#include <m3d/data/corpus/framing.hpp>
#include <m3d/dataset.hpp>
#include <m3d/tokenizer.hpp>

#include "passages.hpp"

namespace m3d::race {

using Ids = std::vector<int32_t>;

struct EncodedQuestion {
  std::array<Ids, option_count> options;        ///< Each with the question's words.
  std::array<int32_t, option_count> targets{};  ///< For a causal model: how many of those ids are the option.
  int32_t answer = 0;
};

/// A passage's ids. Those of the article are shared by all its sequences.
struct EncodedPassage {
  Ids article;
  std::vector<EncodedQuestion> questions;
  corpus::Coverage coverage;
};

/// BERT reads `[CLS] question+option [SEP] article [SEP]`, and the article loses its end. A causal model
/// reads its start tokens, the article, the question and then the option, and the article loses its start.
class Sequences {
 public:
  /// Room for three special tokens, and for one of the question and one of the article.
  static constexpr int64_t shortest = 5;

  Sequences(int64_t seq_len, bool causal) : seq_len_(seq_len), causal_(causal) {}

  std::vector<m3d_field> fields() const;
  /// Throws unless the tokenizer has the special tokens that are needed.
  void set_tokenizer(const Context& dataset, const Tokenizer& tokenizer);
  const Ids& start() const { return start_; }

  /// On any thread.
  EncodedPassage encode(const Passage& passage) const;
  /// That of the longest option's sequence.
  int64_t length(const Ids& article, const EncodedQuestion& question) const;
  void write(const Ids& article, const EncodedQuestion& question, void* const* fields) const;

 private:
  Ids ids_of(std::string_view text, corpus::Coverage& coverage) const;
  EncodedQuestion encode_filled(const Question& question, corpus::Coverage& coverage) const;
  EncodedQuestion encode_continued(const Question& question, corpus::Coverage& coverage) const;
  /// These two return the sequence's length.
  int64_t write_pair(const Ids& article, const Ids& option, int32_t* tokens, int32_t* types) const;
  int64_t write_continued(std::span<const int32_t> article, const Ids& option, int32_t count, int32_t* tokens,
                          int32_t* targets) const;

  int64_t seq_len_;
  bool causal_;
  Tokenizer tokenizer_{m3d_instance{}};
  Vocabulary vocabulary_;
  Ids start_;
};

}  // namespace m3d::race
