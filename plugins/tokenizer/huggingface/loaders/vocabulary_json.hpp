// Parses vocab.json and tokenizer.json with nlohmann's parser, and puts the vocabulary and the merges
// straight into a Description. A JSON tree of them takes over three times as long to build for Llama 2 or
// GPT-NeoX, and lacks the digits of each Unigram score as written, on which ids can depend (see read_score).
#pragma once

#include <m3d/support/json/parse.hpp>
#include <string>

#include "description.hpp"

namespace m3d::tokenizer {

using json::Json;
using json::Object;

enum class VocabularyPlace { at_root, in_model };

/// The vocabulary and the merges go to `description`, and are empty in the result. A Unigram vocabulary's
/// scores are those that `tokenizers` reads, and go correctly rounded to `exact_scores`.
Json parse_vocabulary_json(std::string_view text, VocabularyPlace place, Description& description,
                           std::vector<double>* exact_scores = nullptr);

/// What `tokenizers` reads for a JSON number whose correctly rounded value is `exact`. Its parser rounds
/// twice, so a score of 17 digits may be one unit in the last place off. That decides ties, as between "0 00"
/// and "00 0".
double read_score(std::string_view written, double exact);

/// A JSON number that `tokenizers` reads as `score`, or the shortest one for it if there is none.
std::string write_score(double score);

}  // namespace m3d::tokenizer
