// One metric over a run of any length, in bounded memory.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

namespace m3d::report {

/// Where a run was at the end of a step. `seconds` is the sum of its steps' times.
struct Position {
  int64_t step = 0;
  double tokens = 0;
  double seconds = 0;
};

/// Keeps every value while they are few, and otherwise buckets of consecutive values. A bucket keeps its
/// extremes, so no spike is lost. Early buckets are shorter, since a run changes fastest at its start.
class Curve {
 public:
  /// `most_points` is at least 200.
  explicit Curve(int64_t most_points) : most_points_(most_points) {}

  /// Steps must rise. `weight` is the value's weight in a mean: a rate is weighted by its time.
  void add(const Position& position, double value, double weight = 1);

  /// An object of equally long lists, which page/series.js describes.
  std::string json() const;

 private:
  struct Extreme {
    double value;
    int64_t step = 0;
  };
  struct Bucket {
    int64_t index = 0;  ///< Of its first value among all.
    int64_t count = 1;
    int64_t not_finite = 0;
    int64_t first_step = 0;
    int64_t last_step = 0;
    double tokens = 0;  ///< This, `seconds`, `sum` and `weight` are sums over its values.
    double seconds = 0;
    double sum = 0;
    double weight = 0;
    Extreme low{std::numeric_limits<double>::infinity()};
    Extreme high{-std::numeric_limits<double>::infinity()};

    void merge(const Bucket& next);
  };

  void append(const Bucket& bucket);

  int64_t most_points_;
  int64_t longest_ = 1;  ///< The most values in a bucket.
  int64_t count_ = 0;
  std::vector<Bucket> buckets_;
  Extreme last_{std::numeric_limits<double>::quiet_NaN()};
};

}  // namespace m3d::report
