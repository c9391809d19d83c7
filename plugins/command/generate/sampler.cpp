// Sampling with temperature, top-k and top-p.
#include "sampler.hpp"

#include <algorithm>
#include <cmath>
#include <m3d/random.hpp>
#include <numeric>

namespace m3d::generate {
namespace {

std::vector<int32_t> all_ids(std::span<const double> logits) {
  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

auto less_likely(std::span<const double> logits) {
  return
      [logits](int32_t a, int32_t b) { return logits[a] < logits[b] || (logits[a] == logits[b] && a > b); };
}

}  // namespace

std::vector<int32_t> likeliest(std::span<const double> logits, int64_t count) {
  std::vector<int32_t> ids = all_ids(logits);
  count = std::min(count, std::ssize(ids));
  std::partial_sort(ids.begin(), ids.begin() + count, ids.end(),
                    [less = less_likely(logits)](int32_t a, int32_t b) { return less(b, a); });
  ids.resize(count);
  return ids;
}

double log_sum_exp(std::span<const double> logits) {
  const double largest = std::ranges::max(logits);
  double sum = 0;
  for (const double logit : logits) sum += std::exp(logit - largest);
  return largest + std::log(sum);
}

int32_t Sampler::draw(std::span<const double> logits, int64_t index) const {
  const auto best = std::ranges::max_element(logits);
  if (temperature == 0) return static_cast<int32_t>(best - logits.begin());

  std::vector<int32_t> ids = top_k > 0 ? likeliest(logits, top_k) : all_ids(logits);
  std::vector<double> weights(logits.size());
  double total = 0;
  for (const int32_t id : ids) total += weights[id] = std::exp((logits[id] - *best) / temperature);
  if (top_p < 1) {
    // A heap, since the nucleus is mostly a small part of the vocabulary.
    const double wanted = top_p * total;
    auto rest = ids.end();
    std::make_heap(ids.begin(), rest, less_likely(logits));
    for (total = 0; total < wanted && rest != ids.begin(); total += weights[*--rest])
      std::pop_heap(ids.begin(), rest, less_likely(logits));
    ids.erase(ids.begin(), rest);
  }

  double left = total * static_cast<double>(random_bits(seed, index) >> 11U) * 0x1p-53;
  for (const int32_t id : ids) {
    left -= weights[id];
    if (left < 0) return id;
  }
  return static_cast<int32_t>(best - logits.begin());  // Rounding left `left` at or above 0.
}

}  // namespace m3d::generate
