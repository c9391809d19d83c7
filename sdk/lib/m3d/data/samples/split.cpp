#include <algorithm>
#include <cmath>
#include <m3d/data/samples/sampler.hpp>

namespace m3d::samples {
namespace {

/// The start of each share, and the end of the last.
using Boundaries = std::array<int64_t, 4>;

int64_t nearest_document_end(const indexed::Index& index, int64_t token) {
  if (token == index.tokens()) return token;
  const int64_t document = index.document_of_token(token);
  const int64_t before = index.document_start(document);
  const int64_t after = index.document_start(document + 1);
  return token - before <= after - token ? before : after;
}

Boundaries boundaries_by_tokens(const indexed::Index& index, const std::array<double, 3>& weights) {
  const int64_t tokens = index.tokens();
  const double sum = weights[0] + weights[1] + weights[2];
  const auto token_at = [&](double weight) -> int64_t {
    return std::llround(weight / sum * static_cast<double>(tokens));
  };
  const Boundaries exact{0, token_at(weights[0]), token_at(weights[0] + weights[1]), tokens};

  Boundaries boundaries = exact;
  for (int64_t& boundary : boundaries) {
    int64_t smaller_share = tokens;
    for (const int64_t other : exact) {
      if (other != boundary) smaller_share = std::min(smaller_share, std::abs(other - boundary));
    }
    const int64_t end = nearest_document_end(index, boundary);
    if (std::abs(end - boundary) <= smaller_share / 10) boundary = end;
  }
  return boundaries;
}

/// The order of the operations is Megatron's, since another could round a half the other way.
Boundaries boundaries_by_documents(const indexed::Index& index, const std::array<double, 3>& weights,
                                   const SplitRule& rule) {
  const bool by_sequences = rule.unit == SplitRule::Unit::sequences;
  const int64_t count = by_sequences ? index.sequences() : index.documents();
  const double sum = weights[0] + weights[1] + weights[2];
  // Python's round() takes a half to the even number, as llrint does.
  const auto rounded = [&](double share) -> int64_t {
    return std::llrint(share * static_cast<double>(count));
  };
  Boundaries boundaries{0, rounded(weights[0] / sum), rounded(weights[0] / sum + weights[1] / sum), count};
  if (rule.rounds_sizes) {
    boundaries[2] = count - rounded(weights[2] / sum);
    boundaries[1] = std::max<int64_t>(boundaries[2] - rounded(weights[1] / sum), 0);
  }
  for (int64_t& boundary : boundaries)
    boundary = by_sequences ? index.sequence_start(boundary) : index.document_start(boundary);
  return boundaries;
}

}  // namespace

std::array<Share, 3> split_corpus(const indexed::Reader& corpus, const std::array<double, 3>& weights,
                                  const SplitRule& rule) {
  const Boundaries boundaries = rule.unit == SplitRule::Unit::tokens
                                    ? boundaries_by_tokens(corpus.index(), weights)
                                    : boundaries_by_documents(corpus.index(), weights, rule);
  return {{{&corpus, boundaries[0], boundaries[1]},
           {&corpus, boundaries[1], boundaries[2]},
           {&corpus, boundaries[2], boundaries[3]}}};
}

}  // namespace m3d::samples
