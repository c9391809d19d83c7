// A Unigram model's scores as text. The JSON parser of Hugging Face `tokenizers` rounds twice, so a score of
// 17 digits may be one unit in the last place off. That decides ties, as between "0 00" and "00 0".
#pragma once

#include <string>

namespace m3d::tokenizer {

/// What `tokenizers` reads for a JSON number whose correctly rounded value is `exact`.
double read_score(std::string_view written, double exact);

/// A JSON number that `tokenizers` reads as `score`, or the shortest one for it if there is none.
std::string write_score(double score);

}  // namespace m3d::tokenizer
