#include <algorithm>
#include <cmath>
#include <m3d/data/samples/sampler.hpp>

namespace m3d::samples {
namespace {

/// The start of each share, and the end of the last.
using Cuts = std::array<int64_t, 4>;

int64_t nearest_document_end(const indexed::Index& index, int64_t token) {
  if (token == index.tokens()) return token;
  const int64_t document = index.document_of_token(token);
  const int64_t before = index.document_start(document);
  const int64_t after = index.document_start(document + 1);
  return token - before <= after - token ? before : after;
}

Cuts cuts_by_tokens(const indexed::Index& index, const std::array<double, 3>& weights) {
  const int64_t tokens = index.tokens();
  const double sum = weights[0] + weights[1] + weights[2];
  const auto token_at = [&](double weight) -> int64_t {
    return std::llround(weight / sum * static_cast<double>(tokens));
  };
  const Cuts exact{0, token_at(weights[0]), token_at(weights[0] + weights[1]), tokens};

  Cuts cuts = exact;
  for (int64_t& cut : cuts) {
    int64_t smaller_share = tokens;
    for (const int64_t other : exact) {
      if (other != cut) smaller_share = std::min(smaller_share, std::abs(other - cut));
    }
    const int64_t end = nearest_document_end(index, cut);
    if (std::abs(end - cut) <= smaller_share / 10) cut = end;
  }
  return cuts;
}

/// The order of the operations is Megatron's, since another could round a half the other way.
Cuts cuts_by_documents(const indexed::Index& index, const std::array<double, 3>& weights,
                       const SplitRule& rule) {
  const bool by_sequences = rule.unit == SplitRule::Unit::sequences;
  const int64_t count = by_sequences ? index.sequences() : index.documents();
  const double sum = weights[0] + weights[1] + weights[2];
  // Python's round() takes a half to the even number, as llrint does.
  const auto rounded = [&](double share) -> int64_t {
    return std::llrint(share * static_cast<double>(count));
  };
  Cuts cuts{0, rounded(weights[0] / sum), rounded(weights[0] / sum + weights[1] / sum), count};
  if (rule.rounds_sizes) {
    cuts[2] = count - rounded(weights[2] / sum);
    cuts[1] = std::max<int64_t>(cuts[2] - rounded(weights[1] / sum), 0);
  }
  for (int64_t& cut : cuts) cut = by_sequences ? index.sequence_start(cut) : index.document_start(cut);
  return cuts;
}

}  // namespace

std::array<Share, 3> split_corpus(const indexed::Reader& corpus, const std::array<double, 3>& weights,
                                  const SplitRule& rule) {
  const Cuts cuts = rule.unit == SplitRule::Unit::tokens ? cuts_by_tokens(corpus.index(), weights)
                                                         : cuts_by_documents(corpus.index(), weights, rule);
  return {{{&corpus, cuts[0], cuts[1]}, {&corpus, cuts[1], cuts[2]}, {&corpus, cuts[2], cuts[3]}}};
}

}  // namespace m3d::samples
