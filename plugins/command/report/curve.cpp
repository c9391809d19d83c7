// Downsamples a curve as its values arrive, and writes it as JSON.
#include "curve.hpp"

#include <algorithm>
#include <cmath>
#include <m3d/error.hpp>
#include <utility>

namespace m3d::report {
namespace {

std::string text_of(int64_t value) { return concat(value); }

/// Seven digits are more than the page shows, but a whole number keeps all.
std::string text_of(double value) {
  if (!std::isfinite(value)) return "null";
  if (value == std::trunc(value)) return concat(value);
  std::array<char, 32> digits{};
  return {digits.data(),
          std::to_chars(digits.begin(), digits.end(), value, std::chars_format::general, 7).ptr};
}

}  // namespace

void Curve::Bucket::merge(const Bucket& next) {
  count += next.count;
  not_finite += next.not_finite;
  last_step = next.last_step;
  tokens += next.tokens;
  seconds += next.seconds;
  sum += next.sum;
  weight += next.weight;
  if (next.low.value < low.value) low = next.low;
  if (next.high.value > high.value) high = next.high;
}

void Curve::add(const Position& position, double value, double weight) {
  last_ = {value, position.step};
  Bucket one{.index = count_++,
             .first_step = position.step,
             .last_step = position.step,
             .tokens = position.tokens,
             .seconds = position.seconds};
  if (std::isfinite(value)) {
    one.sum = value * weight;
    one.weight = weight;
    one.low = one.high = last_;
  } else {
    one.not_finite = 1;
  }
  append(one);
  while (std::ssize(buckets_) > most_points_ && longest_ < count_) {
    longest_ *= 2;
    for (const Bucket& bucket : std::exchange(buckets_, {})) append(bucket);
  }
}

void Curve::append(const Bucket& bucket) {
  if (!buckets_.empty()) {
    Bucket& last = buckets_.back();
    // Short early buckets add most_points / 100 points for each factor of e in the run's length.
    const int64_t room = std::min(longest_, 1 + last.index * 100 / most_points_);
    if (last.count + bucket.count <= room) return last.merge(bucket);
  }
  buckets_.push_back(bucket);
}

std::string Curve::json() const {
  std::string json = concat(R"({"last":)", text_of(last_.value));
  const auto list = [&](const char* name, const auto& of) {
    json += concat(",\"", name, "\":[");
    for (const Bucket& each : buckets_) json.append(&each == buckets_.data() ? "" : ",") += text_of(of(each));
    json += ']';
  };
  list("first_step", [](const Bucket& each) { return each.first_step; });
  list("tokens",
       [](const Bucket& each) { return std::round(each.tokens / static_cast<double>(each.count)); });
  list("seconds", [](const Bucket& each) { return each.seconds / static_cast<double>(each.count); });
  list("mean", [](const Bucket& each) { return each.weight > 0 ? each.sum / each.weight : std::nan(""); });
  if (longest_ > 1) {
    list("last_step", [](const Bucket& each) { return each.last_step; });
    list("not_finite", [](const Bucket& each) { return each.not_finite; });
    list("low", [](const Bucket& each) { return each.low.value; });
    list("low_step", [](const Bucket& each) { return each.low.step; });
    list("high", [](const Bucket& each) { return each.high.value; });
    list("high_step", [](const Bucket& each) { return each.high.step; });
  }
  return json + '}';
}

}  // namespace m3d::report
